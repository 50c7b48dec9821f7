// Dithers a few modes, each on a frequency of its own, and detects those frequencies in a closed loop's telemetry.
//
// A mode's residual is compared with its whole command: the dither, and what the loop makes of it. So the loop's
// rejection cancels, and its law need not be known.
#pragma once

#include <complex>
#include <optional>

#include "rtc/model/parameters.hpp"
#include "rtc/tools/analysis/telemetry_source.hpp"

namespace tau0::optical_gain {

/// All dithers repeat after so many frames.
constexpr std::size_t period_frames = 512;

struct Dither {
  std::size_t mode = 0;
  std::size_t line = 0;  ///< Its frequency, counted from the lowest that a dither may have.
  double peak = 0;       ///< In the basis's unit.
};

/// Of a mode's residual to its command.
struct Response {
  std::size_t mode = 0;
  double cycles = 0;  ///< Per frame.
  std::complex<double> ratio;
  std::complex<double> answer;  ///< Of the loop, over the dither.
  double error = 0;             ///< Relative, and so also of the phase in radians. Not finite without any signal.
};

/// The scale along the modes on which the dithered ones are evenly spaced. It is finest at the low orders.
double place_of(std::size_t mode);

/// One period, as frames × actuators.
std::vector<float> dither_sequence(const System& system, const Parameters& parameters, std::span<const Dither> dithers);

class LockIn {
 public:
  LockIn(const System& system, const Parameters& parameters);

  void add(const analysis::SourceEntry& entry);
  /// Those that could be used.
  [[nodiscard]] std::size_t frames() const noexcept { return frames_; }

  /// After frames without a dither: dithers that stand out of their noise. `peak` overrides the sizes.
  [[nodiscard]] std::vector<Dither> plan(std::optional<double> peak) const;
  /// After whole periods of those.
  [[nodiscard]] std::vector<Response> responses(std::span<const Dither> dithers) const;

 private:
  /// The residual or the command of one mode. It is differenced, or the slow turbulence would leak into the lines.
  struct Signal {
    std::vector<float> weights;
    std::vector<std::complex<double>> lines;
    double last = 0;

    /// Without phasors, it only remembers the frame.
    void add(std::span<const float> values, std::span<const std::complex<double>> phasors);
  };

  struct Probe {
    std::size_t mode = 0;
    double expected_gain = 1;
    Signal residual;
    Signal command;
    Signal answer;       ///< The loop's own part of the command.
    double squares = 0;  ///< Of the residual.

    /// As white noise would give it, whatever the line.
    [[nodiscard]] double power(std::size_t line) const;
    /// The mean power of these lines, which a vibration on a few does not change.
    [[nodiscard]] double noise_power(std::span<const std::size_t> lines) const;
  };

  std::vector<Probe> probes_;
  std::optional<std::uint32_t> next_frame_;
  std::size_t frames_ = 0;
};

}  // namespace tau0::optical_gain
