// What stands out in the modes' spectra, and what lies beneath: vibration lines and noise floors.
#pragma once

#include <vector>

#include "rtc/tools/analysis/filter_bank.hpp"
#include "rtc/tools/analysis/findings.hpp"

namespace tau0::analysis {

/// The variance that a stream's white noise has in all, from the upper half of its spectrum, lines left out.
double noise_variance(const Spectra& spectra, std::size_t stream);
/// The error of that, as a share of it.
double noise_uncertainty(const Spectra& spectra);

struct Line {
  Estimate frequency_hz;
  Estimate variance;        ///< Above the continuum, over all streams.
  double width_hz = 0;      ///< At half its height, from how long its phase lasts.
  std::size_t stream = 0;   ///< That has most of it.
  std::size_t channel = 0;  ///< It also spills into the next on either side.
};

/// Each list has the strongest first.
struct Peaks {
  std::vector<Line> vibrations;
  /// Wind that crosses the grid of subapertures makes peaks too. Those are low, wander in phase, and spread over many
  /// modes; a weak, damped resonance cannot be told from them.
  std::vector<Line> others;
};

/// A line needs continuum on both sides, so none is found below `lowest_line_hz`.
Peaks find_peaks(const Spectra& spectra);
double lowest_line_hz(const Spectra& spectra);

/// What a stream has of a line: its three channels' power above the continuum, or 0 if that does not stand out.
double excess_of(const Spectra& spectra, std::size_t stream, const Line& line);
/// Over all streams. The spectra may be others of the same streams, such as the residual's.
analysis::Estimate variance_at(const Spectra& spectra, const Line& line);

}  // namespace tau0::analysis
