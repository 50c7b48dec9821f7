// Computes the minimum-variance (MMSE) tomographic reconstructor: the commands that leave the least wavefront error
// over the science directions, given open-loop slopes. It is for pseudo open-loop control (POLC), not for an
// integrator.
#pragma once

#include "rtc/formats/config/optics.hpp"
#include "rtc/tools/reconstruction/interaction_stats.hpp"

namespace tau0::reconstruction {

struct TomographySettings {
  InteractionMetadata metadata;
  std::optional<double> slope_noise_px;  ///< The rms of a slope in one frame. By default, from the photons.
  /// The regularisation: the weight of an actuator's own squared influence beside the squared wavefront error.
  std::optional<double> stroke_penalty;
};

/// The matrix is zonal. A tip-tilt mirror gets rows of zeros. Throws InputError if a sensor is not a Shack-Hartmann, if
/// the matrix does not agree with the optics, or if the loop would not be stable.
Reconstructor tomography(const Interaction& interaction, const System& system, const Optics& optics,
                         const TomographySettings& settings = {});

}  // namespace tau0::reconstruction
