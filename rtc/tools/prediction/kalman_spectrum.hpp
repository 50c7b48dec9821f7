// One mode's PSD by Welch's method, in bins that are 1% of their frequency wide.
#pragma once

#include <complex>
#include <optional>
#include <span>
#include <vector>

namespace tau0::prediction::lqg {

struct Bin {
  double frequency = 0;        ///< Of its power's centroid, in radians a frame.
  double power = 0;            ///< White noise has its variance in every bin.
  double share = 0;            ///< Of the band, so Σ share·power is a variance.
  std::complex<double> delay;  ///< The response of one frame's delay.
};

struct Spectrum {
  std::vector<Bin> bins;
  double unit = 0;        ///< The rms change from frame to frame. Powers are in its square.
  double resolution = 0;  ///< The narrowest bins' width, in radians a frame.
  double samples = 0;     ///< A bin averages share·samples independent values.
};

/// Nothing if the runs are too short, constant or not finite.
std::optional<Spectrum> measure_spectrum(std::span<const std::vector<double>> runs);

}  // namespace tau0::prediction::lqg
