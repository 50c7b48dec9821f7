// The optics of elt-mcao. They are too large to simulate, but tomography makes a physical matrix of them.
#pragma once

#include <filesystem>

#include "sim/presets.hpp"

namespace tau0::sim {

constexpr const char* high_grid_name = "actuators-high.fits";

/// Writes the optics file, and the grids that it names.
void write_elt_optics(const Preset& preset, const std::filesystem::path& folder);

}  // namespace tau0::sim
