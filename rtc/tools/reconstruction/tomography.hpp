// The minimum-variance reconstructor for a turbulence profile: the commands that leave the least wavefront error over
// the science directions, given open-loop slopes. It is for pseudo open-loop control, and not for a plain integrator.
#pragma once

#include "rtc/formats/config/optics.hpp"
#include "rtc/tools/reconstruction/reconstructor.hpp"
#include "rtc/tools/reconstruction/survey.hpp"

namespace tau0::reconstruction {

struct TomographySettings {
  Knowledge knowledge;
  std::optional<double> slope_noise_px;  ///< The rms of a slope in one frame. Without it, by the optics' photons.
  /// The price of stroke: the weight of an actuator's own squared influence beside the squared wavefront error.
  std::optional<double> stroke_penalty;
};

/// The matrix is zonal. A tip-tilt mirror gets rows of zeros. Throws InputError if a sensor is not a Shack-Hartmann, if
/// the matrix does not agree with the optics, or if the loop would not be stable.
Reconstructor tomography(const Interaction& interaction, const System& system, const Optics& optics,
                         const TomographySettings& settings = {});

}  // namespace tau0::reconstruction
