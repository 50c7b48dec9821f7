// The frequency response and stability margin of a loop with a filter, a gain and a delay.
#pragma once

#include <complex>
#include <span>
#include <vector>

#include "rtc/model/parameters.hpp"

namespace tau0::analysis {

constexpr double least_gain = 0.02;  ///< The lowest that tuning gives a mode.

/// In rising powers of 1/z.
using Polynomial = std::vector<double>;

/// A resonator in parallel with the integrator. The loop gain is high there, so the rejection has a notch.
struct Notch {
  double cycles = 0;    ///< Its frequency, in cycles per frame.
  double damping = 0;   ///< 1 minus the radius of its poles.
  double strength = 0;  ///< Its initial impulse response, relative to the integrator's.
  double lead = 0;      ///< The phase lead against the delay, in radians.
};

/// An IIR filter from the correction to the state, with the leak in the denominator.
struct Filter {
  Polynomial numerator{1};
  Polynomial denominator{1, -1};

  static Filter of(const MirrorLaw& law, double leak);
  static Filter integrator(double leak) { return {{1}, {1, leak - 1}}; }
  [[nodiscard]] Filter with(const Notch& notch) const;
  /// To f32, as an engine holds it.
  [[nodiscard]] Filter rounded() const;
  /// 1 minus its slowest real pole; 0 if it has none above 1/2.
  [[nodiscard]] double leak() const;
  bool operator==(const Filter&) const = default;
};

/// What a mode's loop has beside its gain.
struct Dynamics {
  Filter filter;
  double delay_frames = 0;  ///< A fraction mixes the two nearest frames.

  /// The open-loop response for a gain of 1, at a frequency in cycles per frame.
  [[nodiscard]] std::complex<double> open_loop(double cycles) const;
  bool operator==(const Dynamics&) const = default;
};

class LoopResponse {
 public:
  explicit LoopResponse(const Dynamics& dynamics);

  /// Fills in the rejection, which is the share of a disturbance's power that remains, for evenly spaced channels from
  /// 0 to Nyquist. Returns the modulus margin: the least distance of the open-loop response from −1, or 0 if unstable.
  [[nodiscard]] double reject(double gain, std::span<double> channels) const;
  /// For WFS errors with this power in those channels: the variance that the loop puts on the DM, less that which it
  /// leaves in the slopes.
  [[nodiscard]] double injection(double gain, std::span<const double> channels) const;
  /// At one frequency, in cycles per frame.
  [[nodiscard]] double rejection(double gain, double cycles) const;
  /// Whether an engine's rounding to f32 stays far below the command.
  [[nodiscard]] bool is_well_conditioned() const;

 private:
  Polynomial delayed_;  ///< The numerator, with the delay.
  Polynomial denominator_;
  std::vector<std::complex<double>> open_loop_;  ///< For a gain of 1, at evenly spaced frequencies.
  double rounding_gain_ = 0;                     ///< Of the round-off's variance, at the least gain.
};

/// An engine hands one filter's history to the next unchanged, which makes that ring. This is the highest rms that the
/// residual then reaches, in a loop on white noise of rms 1.
double switching_transient(const Filter& from, const Filter& to, double gain, double delay_frames);

}  // namespace tau0::analysis
