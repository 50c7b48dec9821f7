// The loop's delay and each mirror's settling, from the slopes' answer to steps. It is the first thing to move a
// mirror, so it also finds out whether the mirror moves, and roughly how far it has to.
#pragma once

#include <optional>
#include <vector>

#include "rtc/tools/calibration/player.hpp"

namespace tau0::calibration {

struct Delay {
  /// The mean over the step response: 2 if a frame's command is wholly seen two frames on, and 2.3 if 70% of it is.
  double frames = 0;
  double error_frames = 0;
  Timing timing;
  std::vector<double> step_response;  ///< From the step's own frame until it has settled.
  double amplitude = 0;               ///< Of the steps, to either side.
};

/// Throws Error if the sensors do not see the mirror move, or it does not settle.
Delay measure_delay(Player& player, std::size_t mirror, std::optional<double> amplitude = {});

/// One that waits for all of these mirrors.
Timing slowest_timing(std::span<const Delay> delays);

/// The gain at which an integrator goes unstable.
double critical_gain(double delay_frames);

}  // namespace tau0::calibration
