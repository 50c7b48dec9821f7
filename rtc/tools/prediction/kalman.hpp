// Designs one mode's steady-state Kalman filter from its telemetry, for linear quadratic Gaussian (LQG) control.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "rtc/base/algebra/dense.hpp"

namespace tau0::prediction {

struct VibrationLine {
  double frequency_hz = 0;
  double damping = 0;  ///< The damping ratio. A sinusoid gets 0.005, or what the runs' length resolves.
  double rms = 0;
};

/// state[n] = transition·state[n−1] + gain·y[n]. It has at most 12 states. A constant y gives the state (y, 0, 0, …).
struct KalmanFilter {
  algebra::Dense transition;  ///< The filter's own, (I − K·C)·A. It is stable.
  std::vector<double> gain;
  /// prediction·state[n] estimates the noise-free y[n + delay]. With a delay of k + f frames, an exposure sees a blend
  /// of two commands, and it is that blend, (1 − f)·command[n − k] + f·command[n − k − 1], which estimates y[n].
  std::vector<double> prediction;
  std::vector<VibrationLine> lines;  ///< Those that were worth their states, the strongest first.
  double noise_rms = 0;
  std::vector<double> next;  ///< next·state[n] estimates y[n + 1].
};

/// The gain from y to the prediction stays below this at every frequency. An error in the sensor's gain feeds back
/// through it, so the loop is stable while that error is less than a third.
constexpr double most_kalman_gain = 3;

/// y is one mode's pseudo open-loop coefficient, in any unit, in runs of consecutive frames. Nothing if no model fits:
/// y is constant or not finite, or the runs are too short. Throws Error unless the rate is positive and the delay is at
/// least one frame.
std::optional<KalmanFilter> design_kalman(std::span<const std::vector<double>> runs, double rate_hz,
                                          double delay_frames, std::size_t most_lines);

}  // namespace tau0::prediction
