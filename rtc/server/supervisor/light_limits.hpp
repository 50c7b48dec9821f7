// Judges from the light that a loop closes on when its sensors, and their windows, are dark. docs/safety.md has the
// rules.
#pragma once

#include <vector>

#include "rtc/model/parameters.hpp"

namespace tau0 {

/// Of some frames: each subaperture's, in the place of its first slope.
using Fluxes = std::vector<std::vector<float>>;

/// Without any fluxes, it takes the limits out of the set.
void set_light_limits(const System& system, const Fluxes& fluxes, Parameters& set);

/// Whether some sensor has more than twice the light that it had before.
bool is_much_brighter(const System& system, const Fluxes& now, const Fluxes& before);

}  // namespace tau0
