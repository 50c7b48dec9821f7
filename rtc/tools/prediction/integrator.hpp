// What the integrator would leave of a pseudo open-loop signal: the law that a predictor has to beat.
#pragma once

#include "rtc/tools/prediction/loop_model.hpp"

namespace tau0::prediction {

/// Frames × modes, like the coefficients. `gain` is controller.gain.
algebra::Dense integrator_residual(const LoopModel& model, const algebra::Dense& coefficients, double gain);

/// The values of controller.gain that are worth a try: all keep a margin of stability.
std::vector<double> gains_to_try(const LoopModel& model);

/// The state after a signal of 1 in one frame, for that frame and so many more. What would follow is spread over those,
/// but for the first.
std::vector<double> integrator_response(double gain, double retention, double delay_frames, std::size_t frames);

}  // namespace tau0::prediction
