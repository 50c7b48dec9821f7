// The part of an analysis that rests on the modes: their spectra, vibration lines, noise, rejection, and the image.
#pragma once

#include <filesystem>

#include "rtc/tools/tuning/watch.hpp"

namespace tau0::tuning {

class ModalSection final : public analysis::Section {
 public:
  static std::vector<std::string> keys();

  /// It writes spectra.fits, modes.fits and psf.fits into `out`.
  ModalSection(const analysis::Loop& loop, std::filesystem::path out);

  void add(const analysis::Block& block) override { watch_.add(block); }
  void conclude(analysis::Findings& findings) override;

 private:
  const analysis::Loop& loop_;
  std::filesystem::path out_;
  Watch watch_;
};

/// The root of a variance.
analysis::Estimate rms_of(const analysis::Estimate& variance);

/// Actuators × modes, as `tau0 calibrate` takes them.
void write_modes(const std::filesystem::path& path, const Modes& modes);

}  // namespace tau0::tuning
