// Keeps a compensated loop stable when the optical gains are not as they were measured.
#pragma once

#include "rtc/tools/optical_gain/gain_curve.hpp"

namespace tau0::optical_gain {

/// The modal gains of these parameters, lowered as far as is needed for a stable loop if each mode's true optical gain
/// rose to `ceiling`, or to the upper end of its error. Open blocks and mirrors count as closed.
std::vector<float> stable_modal_gains(const System& system, Parameters parameters, const GainCurve& curve,
                                      double ceiling);

}  // namespace tau0::optical_gain
