// Reconstructs the guide star's long-exposure PSF, by a direct DFT from the pupil's samples onto a small image.
//
// Each frame's wavefront is the residual that the WFS measured, plus a random screen for what it cannot measure: the
// fitting error and the aliasing.
#pragma once

#include <vector>

#include "rtc/base/algebra/dense.hpp"
#include "rtc/formats/config/optics.hpp"

namespace tau0::analysis {

/// What sets the fitting error and the aliasing.
struct HighOrderErrors {
  double r0_m = 0;           ///< At 500 nm.
  double subaperture_m = 0;  ///< Of the WFS.
  double aliasing = 1;       ///< Relative to that of a WFS of mean gradients.
};

struct Psf {
  static constexpr std::size_t side = 128;  ///< Two pixels to λ/D, with the star at [64, 64].

  std::vector<double> image;  ///< 1 at a perfect star's peak.
  double strehl = 0;
  double sampling_error = 0;  ///< Of that, from the scatter of the frames.
  double fitting_nm = 0;
  double aliasing_nm = 0;
};

/// `residuals` is frames × modes, and `shapes` modes × actuators. It is for the science wavelength of the optics.
Psf long_exposure(const algebra::Dense& residuals, const algebra::Dense& shapes, const HighOrderErrors& high_order,
                  const Optics& optics);

}  // namespace tau0::analysis
