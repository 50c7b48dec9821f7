// The optics file of a preset.
#pragma once

#include <string>

#include "sim/presets.hpp"

namespace tau0::sim {

/// A preset with lasers has a truth sensor on it, after its natural stars.
constexpr NaturalStar truth_star{{0, 0}, 4};

constexpr const char* preset_optics_name = "optics.json";
constexpr const char* preset_grid_name = "actuators.fits";

/// Throws InputError, naming those that have, unless the preset has optics.
void require_optics(const Preset& preset);
std::string optics_text(const Preset& preset);

}  // namespace tau0::sim
