// The loop's delay and each mirror's settling, from the step response of the slopes. It is the first thing to move a
// mirror, so it also finds out whether the mirror moves, and roughly how far it has to.
#pragma once

#include <optional>
#include <vector>

#include "rtc/tools/calibration/poke_sequencer.hpp"

namespace tau0::calibration {

struct Delay {
  /// The mean over the step response: 2 if a frame's command is wholly seen two frames on, and 2.3 if 70% of it is.
  double frames = 0;
  double error_frames = 0;
  StepTiming timing;
  std::vector<double> step_response;  ///< From the step's own frame until it has settled.
  double amplitude = 0;               ///< Of the steps, to either side.
};

/// Measures and reports each mirror's. Throws Error if a sensor has no light, if the sensors do not see a mirror move,
/// or if it does not settle.
std::vector<Delay> measure_delays(PokeSequencer& sequencer, std::optional<double> amplitude);

/// A timing that waits for all of these mirrors.
StepTiming slowest_timing(std::span<const Delay> delays);

/// The gain at which an integrator goes unstable.
double critical_gain(double delay_frames);

}  // namespace tau0::calibration
