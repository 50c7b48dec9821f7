// The calibration steps that need only files: `tau0 calibrate reconstructor` and `tau0 calibrate modes`. The options
// are those of the commands. Both throw InputError, and never replace one of their inputs.
#pragma once

#include "rtc/tools/reconstruction/inputs.hpp"
#include "rtc/tools/reconstruction/inversion.hpp"
#include "rtc/tools/reconstruction/tomography.hpp"

namespace tau0::reconstruction {

using OptionalName = std::optional<std::string>;

struct MirrorDescription {
  std::vector<std::string> grids;
  OptionalName config;
  OptionalName optics;
};

struct ModesOptions {
  MirrorDescription mirrors;
  std::optional<std::size_t> keep;
  std::string out;
};

struct ReconstructorOptions {
  std::string interaction;
  std::string out;
  MirrorDescription mirrors;
  Conventions conventions;
  Settings settings;
  TomographySettings tomography;
  std::optional<std::size_t> actuators;
  bool is_karhunen_loeve = false;
  OptionalName modes;
  OptionalName measured_on;
  OptionalName gains;
  OptionalName slope_mask;
  OptionalName ignored;
  OptionalName saved_modes;
  OptionalName saved_interaction;
  OptionalName saved_denoised;
  OptionalName profile;

  [[nodiscard]] bool is_tomography() const {
    return mirrors.optics && !is_karhunen_loeve && settings.slaved_below == 0;
  }
};

/// Returns what it wrote, with the warnings about the interaction matrix too.
Reconstructor write_reconstructor_files(const ReconstructorOptions& options);

struct WrittenModes {
  std::size_t actuators = 0;
  std::size_t modes = 0;
};
WrittenModes write_kl_modes_file(const ModesOptions& options);

}  // namespace tau0::reconstruction
