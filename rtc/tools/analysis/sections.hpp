// The sections on the air and the sensors.
#pragma once

#include "rtc/tools/analysis/findings.hpp"

namespace tau0::analysis {

/// r0, the outer scale, the seeing and the windows' gains.
void add_slope_section(Analysis& analysis);
/// The wind and the coherence time. It comes after the slopes' section.
void add_wind_section(Analysis& analysis);
/// The layers' altitudes and shares, if there are several sensors. Likewise.
void add_profile_section(Analysis& analysis);

}  // namespace tau0::analysis
