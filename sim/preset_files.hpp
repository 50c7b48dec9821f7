// Writes a preset out as a configuration with its arrays.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "sim/presets.hpp"

namespace tau0::sim {

struct PresetOptions {
  std::vector<std::string> addresses;  ///< Of each sensor's source, then of each mirror's sink.
  Precision precision = Precision::f32;
  bool has_optics = false;  ///< An optics file, and no calibration.
  bool has_grid = false;    ///< The mirrors get their grid. Not for a user, who may well change their size.
};

/// "wfs" and "dm", or with lasers "lgs", "ngs", "dm", "jitter" and "focus"; numbered where there are several, and in
/// the order of `addresses`.
std::vector<std::string> device_names(const Preset& preset);

constexpr const char* preset_config_name = "config.json";
constexpr const char* preset_matrix_name = "matrix.fits";
/// Every file that the configuration consists of.
std::vector<std::string> preset_file_names(const Preset& preset, const PresetOptions& options);

/// Writes all but the matrix, and the configuration last.
void write_preset(const Preset& preset, const PresetOptions& options, const std::filesystem::path& folder);

}  // namespace tau0::sim
