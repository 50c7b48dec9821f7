// Writes the science camera's results: Strehl ratios, PSFs and pictures. docs/optics.md describes them.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "sim/optics/optical_scene.hpp"

namespace tau0::sim {

constexpr const char* strehl_name = "strehl.json";

/// All that any optics may give.
std::vector<std::string> science_file_names();
std::vector<std::string> science_file_names(const Optics& optics);
/// Only for an exposure of at least a frame.
void write_science(const Optics& optics, const ScienceExposure& exposure, const std::filesystem::path& folder);

}  // namespace tau0::sim
