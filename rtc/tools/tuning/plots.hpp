// The figures of the modes' spectra and of the long exposure, as inline SVG.
#pragma once

#include "rtc/tools/tuning/lines.hpp"
#include "rtc/tools/tuning/psf.hpp"
#include "rtc/tools/tuning/watch.hpp"

namespace tau0::tuning {

/// Of all modes together, in bands that widen with the frequency.
struct Rejection {
  std::vector<double> frequency_hz;
  std::vector<double> db;

  Rejection(const Spectra& residual, const Spectra& open_loop);
};

/// Of the first `count` modes together.
std::string draw_spectra(const ModalSpectra& spectra, const Modes& modes, std::size_t count,
                         std::span<const Line> lines);
/// Each has a value for every mode.
std::string draw_modes(std::span<const double> open_loop, std::span<const double> residual,
                       std::span<const double> noise, const std::string& unit);
std::string draw_rejection(const Rejection& measured, const std::optional<Rejection>& expected);
/// The image, and its mean profile.
std::string draw_psf(const Psf& psf, double pixel_arcsec);

}  // namespace tau0::tuning
