// Checks a reconstructor against the real mirrors and sensors, with the loop open.
//
// A reconstructor is not meant to return every shape, since it leaves modes out. So random shapes are first played and
// reconstructed, which gives shapes that it does claim. Those must then come back as they are: from their slopes, and
// once more through the mirrors. Only the matrix is needed, however it was made.
#pragma once

#include <string>
#include <vector>

#include "rtc/tools/calibration/amplitude.hpp"

namespace tau0::calibration {

struct CheckResult {
  double size = 0;      ///< Of what comes back, along what was played: 1 is right, and −1 the wrong sign.
  double likeness = 0;  ///< The cosine of the angle between the two.
};

struct CheckPlan {
  std::vector<double> amplitudes;  ///< Of each mirror's random shapes.
  StepTiming timing;
  /// Tomography shares a shape out among the mirrors, so only their joint effect comes back.
  bool is_tomographic = false;
};

/// An amplitude for each mirror that is within the sensors' linear range.
std::vector<double> probe_mirrors(PokeSequencer& sequencer, std::span<const Delay> delays, std::optional<double> given);

/// `matrix` is actuators × slopes. Reports the result, or throws Error, with the likely cause, if closing the loop
/// would not be safe.
CheckResult check_reconstructor(PokeSequencer& sequencer, std::span<const float> matrix, const CheckPlan& plan);

/// The error to throw if the gain in force is too high for an integrator with these delays.
std::optional<Error> unsafe_gain_error(const RemoteLoop& loop, std::span<const Delay> delays, const CheckResult& check);

}  // namespace tau0::calibration
