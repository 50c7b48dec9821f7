// The long exposure of the guide star, as a direct sum of phasors from the pupil's samples onto a small image.
//
// Each frame's wavefront is the residual that the sensor measured, plus a random draw of what it cannot tell: the
// turbulence that is finer than the modes, and the part of that which it mistakes for them.
#pragma once

#include <vector>

#include "rtc/base/algebra/dense.hpp"
#include "rtc/formats/config/optics.hpp"

namespace tau0::analysis {

/// What the modes leave out.
struct Unseen {
  double r0_m = 0;           ///< At 500 nm.
  double subaperture_m = 0;  ///< Of the sensor that aliases it.
  double aliasing = 1;       ///< Over that of a sensor of mean gradients.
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
Psf long_exposure(const algebra::Dense& residuals, const algebra::Dense& shapes, const Unseen& unseen,
                  const Optics& optics);

}  // namespace tau0::analysis
