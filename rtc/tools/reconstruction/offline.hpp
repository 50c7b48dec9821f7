// The calibration steps that need only files: `tau0 calibrate reconstructor` and `tau0 calibrate modes`. The options
// are those of the commands. Both throw InputError, and never replace one of their inputs.
#pragma once

#include "rtc/tools/reconstruction/inputs.hpp"
#include "rtc/tools/reconstruction/inversion.hpp"
#include "rtc/tools/reconstruction/split_tomography.hpp"

namespace tau0::reconstruction {

using OptionalName = std::optional<std::string>;

struct MirrorDescription {
  std::vector<std::string> grids;
  OptionalName config;
  OptionalName optics;
};

struct ModesOptions {
  MirrorDescription mirrors;
  OptionalName basis;
  std::optional<std::size_t> keep;
  std::string out;
};

struct ReconstructorOptions {
  std::string interaction;  ///< Empty for the model's.
  std::string out;
  MirrorDescription mirrors;
  Conventions conventions;
  Settings settings;
  TomographySettings tomography;
  std::optional<std::size_t> actuators;
  bool is_karhunen_loeve = false;
  OptionalName basis;
  OptionalName modes;
  OptionalName measured_on;
  OptionalName gains;
  OptionalName slope_mask;
  OptionalName ignored;
  OptionalName saved_modes;
  OptionalName saved_interaction;
  OptionalName saved_denoised;
  OptionalName saved_config;
  OptionalName profile;
  OptionalName low_orders;

  [[nodiscard]] bool is_tomography() const {
    return mirrors.optics && !basis && !is_karhunen_loeve && settings.slaved_below == 0;
  }
  /// With `basis`, the modes are always written.
  [[nodiscard]] OptionalName modes_file() const;
  /// With companions, so is a configuration.
  [[nodiscard]] OptionalName config_file(const Reconstructor& result) const;
  /// "matrix.fits" and "modes" give "matrix-modes.fits".
  [[nodiscard]] std::string beside_out(std::string_view name, std::string_view extension = "fits") const;
};

/// Returns what it wrote, with the warnings about the interaction matrix too.
Reconstructor write_reconstructor_files(const ReconstructorOptions& options);

/// Returns what the file holds, in words.
std::string write_modes_file(const ModesOptions& options);

}  // namespace tau0::reconstruction
