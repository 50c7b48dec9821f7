// Finds vibration lines and noise floors in the modes' PSDs.
#pragma once

#include <vector>

#include "rtc/tools/analysis/filter_bank.hpp"
#include "rtc/tools/analysis/results.hpp"

namespace tau0::analysis {

/// The total variance of a stream's white noise, from the upper half of its PSD, without the lines.
double noise_variance(const Spectra& spectra, std::size_t stream);
/// The relative error of that.
double noise_uncertainty(const Spectra& spectra);

struct SpectralLine {
  Estimate frequency_hz;
  Estimate variance;        ///< Above the continuum, over all streams.
  double width_hz = 0;      ///< FWHM, from its coherence.
  std::size_t stream = 0;   ///< That has most of it.
  std::size_t channel = 0;  ///< It also spills into the next on either side.
};

/// Each list has the strongest first.
struct Peaks {
  std::vector<SpectralLine> vibrations;
  /// Wind that crosses the grid of subapertures makes peaks too. Those are low, wander in phase, and spread over many
  /// modes; a weak, damped resonance cannot be told from them.
  std::vector<SpectralLine> others;
};

/// A line needs continuum on both sides, so none is found below `lowest_line_hz`.
Peaks find_peaks(const Spectra& spectra);
double lowest_line_hz(const Spectra& spectra);

/// A line's power in one stream: that of its three channels above the continuum, or 0 if that is not significant.
double excess_of(const Spectra& spectra, std::size_t stream, const SpectralLine& line);
/// Over all streams. The spectra may be others of the same streams, such as the residual's.
Estimate variance_at(const Spectra& spectra, const SpectralLine& line);

}  // namespace tau0::analysis
