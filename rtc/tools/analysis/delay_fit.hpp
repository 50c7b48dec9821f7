// Identifies a closed loop's delay, and the scale of its interaction matrix, from its telemetry. Turbulence and noise
// give a PSD that is a power law on a floor. The pseudo open-loop PSDs have that shape only if the commands are taken
// out at the right time and with the right size; otherwise a trace of the loop's overshoot stays in them.
#pragma once

#include "rtc/tools/analysis/outside_frames.hpp"

namespace tau0::analysis {

struct DelayTrial {
  double delay_frames = 0;
  double scale = 1;   ///< A factor on the interaction matrix.
  double misfit = 0;  ///< The logarithm of the mean squared error, so that only differences count.
};

/// Tries each half frame from 1 to 8 and the stated delay, each with scales from 0.2 to 5. `to_modes` and
/// `commands_to_modes` take the slopes and the commands to the same few modes, and `shift` is as in `LawFit`. Empty if
/// the sample is too short or too broken.
std::vector<DelayTrial> try_delays(const Sample& sample, const algebra::Dense& to_modes,
                                   const algebra::Dense& commands_to_modes, int shift, std::optional<double> stated);

/// What the trials show clearly.
struct DelayFindings {
  std::optional<double> delay_frames;  ///< With a stated one, only if they contradict that.
  std::optional<double> scale;         ///< If it should be known, only if it is far from 1.
  std::optional<std::string> doubt;    ///< If another delay and scale together fit somewhat better.
  bool confirms_scale = false;
};

/// `gain` is the loop gain at a scale of 1; nothing if that scale is only a guess.
DelayFindings judge_delays(std::span<const DelayTrial> trials, std::optional<double> stated,
                           std::optional<double> gain);

}  // namespace tau0::analysis
