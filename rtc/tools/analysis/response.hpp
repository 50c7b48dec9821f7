// How a loop with a filter, a gain and a delay answers at each frequency, and how far it is from instability.
#pragma once

#include <complex>
#include <span>
#include <vector>

#include "rtc/model/parameters.hpp"

namespace tau0::analysis {

constexpr double least_gain = 0.02;  ///< That tuning gives a mode.

/// In rising powers of 1/z.
using Polynomial = std::vector<double>;

/// A resonance beside the integrator. The loop's gain is high there, so its rejection has a notch.
struct Notch {
  double cycles = 0;    ///< Its frequency, per frame.
  double damping = 0;   ///< What its poles lack of a radius of 1.
  double strength = 0;  ///< Its first answer to an impulse, as a share of the integrator's.
  double lead = 0;      ///< In radians, against the delay.
};

/// From the correction to the state, with the leak in the denominator.
struct Filter {
  Polynomial numerator{1};
  Polynomial denominator{1, -1};

  static Filter of(const MirrorLaw& law, double leak);
  static Filter integrator(double leak) { return {{1}, {1, leak - 1}}; }
  [[nodiscard]] Filter with(const Notch& notch) const;
  /// As an engine holds it.
  [[nodiscard]] Filter rounded() const;
  /// What its slowest real pole lacks of 1; 0 if it has none above 1/2.
  [[nodiscard]] double leak() const;
  bool operator==(const Filter&) const = default;
};

class Response {
 public:
  /// A fraction of the delay mixes the two nearest frames.
  Response(Filter filter, double delay_frames);

  /// The share of a disturbance's power that is left in each of the evenly spaced channels from 0 to half the frame
  /// rate. Returns the modulus margin: how close the open loop's curve comes to −1. That is 0 for an unstable loop.
  [[nodiscard]] double reject(double gain, std::span<double> channels) const;
  /// For errors of the sensor with this power in those channels: what the loop puts on the mirror, less what it leaves
  /// in the slopes.
  [[nodiscard]] double injection(double gain, std::span<const double> channels) const;
  /// At one frequency, per frame: the open loop's response for a gain of 1, and that share.
  [[nodiscard]] std::complex<double> open_loop(double cycles) const;
  [[nodiscard]] double rejection(double gain, double cycles) const;
  /// Whether an engine's rounding to f32 stays far below the command.
  [[nodiscard]] bool is_well_conditioned() const;

 private:
  Polynomial delayed_;  ///< The numerator, with the delay.
  Polynomial denominator_;
  std::vector<std::complex<double>> open_loop_;  ///< For a gain of 1, at evenly spaced frequencies.
  double rounding_gain_ = 0;                     ///< Of variance, at the least gain.
};

/// An engine that has a past gives it to a new filter as it is, which makes that ring. This is the highest rms
/// that the residual then has, in a loop on white noise of rms 1.
double jolt(const Filter& from, const Filter& to, double gain, double delay_frames);

}  // namespace tau0::analysis
