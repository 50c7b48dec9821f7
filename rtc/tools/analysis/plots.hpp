// Draws the figures of analysis.html, as inline SVG.
#pragma once

#include "rtc/formats/report/chart.hpp"
#include "rtc/tools/analysis/modal_accumulator.hpp"
#include "rtc/tools/analysis/psf.hpp"
#include "rtc/tools/analysis/spectral_lines.hpp"

namespace tau0::analysis {

/// The rejection transfer function of all modes together, in bands that widen with the frequency.
struct Rejection {
  std::vector<double> frequency_hz;
  std::vector<double> db;

  Rejection(const Spectra& residual, const Spectra& open_loop);
};

/// A remark in small print. It takes markup.
std::string aside(std::string_view text);
/// Sets figures side by side.
std::string figure_row(std::string_view figures);
using html::diverging_colour;

/// Of the first `count` modes together.
std::string draw_spectra(const ModalSpectra& spectra, const Modes& modes, std::size_t count,
                         std::span<const SpectralLine> lines);
/// Each has a value for every mode, but a zonal loop has no commanded ones.
struct ModeVariances {
  std::vector<double> open_loop;
  std::vector<double> residual;
  std::vector<double> noise;
  std::vector<double> commanded;
};

std::string draw_modes(const ModeVariances& variances, const std::string& unit);
std::string draw_rejection(const Rejection& measured, const std::optional<Rejection>& expected);
/// The image, and its mean profile.
std::string draw_psf(const Psf& psf, double pixel_arcsec);

}  // namespace tau0::analysis
