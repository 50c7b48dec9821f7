// Judges from the light that a loop closes on when its sensors, and their windows, are dark. docs/safety.md has the
// rules.
#pragma once

#include <vector>

#include "rtc/model/parameters.hpp"

namespace tau0 {

/// Of some frames: each subaperture's, in the place of its first slope.
using Fluxes = std::vector<std::vector<float>>;

/// Without any fluxes, the set gets only what follows from `min_flux`: that a few hot pixels are no star.
void set_light_limits(const System& system, const Fluxes& fluxes, Parameters& set);

/// Whether this is no light to close on: some sensor that the loop needs has less than that share of what it had
/// before. If the operator `expects_change`, that may be a fainter star, unless most of its subapertures have nothing
/// at all.
bool is_light_gone(const System& system, const Fluxes& now, const Fluxes& before, double share, bool expects_change);
/// The light before, if it is gone; and else that of now, in which only the optional stars that are gone keep theirs.
Fluxes light_to_close_on(const System& system, Fluxes now, const Fluxes& before, double share, bool expects_change);
/// The light before, but for the optional stars that are much brighter now. So a fading one never lowers its limits.
Fluxes with_brighter_stars(const System& system, const Fluxes& now, Fluxes before);

}  // namespace tau0
