// Computes the minimum-variance (MMSE) tomographic reconstructor: the commands that leave the least wavefront error
// over the science directions, given open-loop slopes. It is for pseudo open-loop control (POLC), not for an
// integrator.
#pragma once

#include "rtc/tools/reconstruction/interaction_stats.hpp"
#include "rtc/tools/reconstruction/tomography_solver.hpp"

namespace tau0::reconstruction {

struct TomographySettings {
  InteractionMetadata metadata;
  std::optional<double> slope_noise_px;  ///< A slope's rms across the spot. By default, from the photons.
  /// The regularisation: the weight of an actuator's own squared influence beside the squared wavefront error.
  std::optional<double> stroke_penalty;
  TaskProgress progress;
  /// The other ranks, if there are any, are in `assist_tomography`.
  std::shared_ptr<const algebra::ProcessGrid> ranks = std::make_shared<algebra::ProcessGrid>();
};

/// The matrix is zonal. Only DMs get rows that are not zero. Throws InputError if a sensor is not a Shack-Hartmann, if
/// the matrix does not agree with the optics, or if the loop would not be stable.
Reconstructor tomography(const Interaction& interaction, const System& system, const Optics& optics,
                         const TomographySettings& settings = {});

/// Likewise, once for each list of sensors, whose columns are zero. The fit over the science field is shared. A sensor
/// in every list may be of any type, and is not checked.
std::vector<Reconstructor> tomography_without(const Interaction& interaction, const System& system,
                                              const Optics& optics, const TomographySettings& settings,
                                              std::span<const std::vector<std::size_t>> left_out);

/// The measured matrix is the model's, times its sensor's gain and its mirror's.
struct ModelFit {
  std::vector<double> sensor_gains;
  std::vector<double> mirror_gains;  ///< The first deformable mirror's is 1.
  double least_correlation = 1;      ///< Among the pairs of a sensor and a mirror, with the noise allowed for.
  std::vector<std::size_t> dead;     ///< Of the actuators without a response, those that should have one.
};

/// A step of `tomography`. Fits the optical model to a measured interaction matrix. That gives the scale of slopes and
/// commands, and shows a model of some other system.
/// Throws InputError, naming the sensor or mirror at fault. A fit that is poor but usable goes into `warnings`.
ModelFit fit_model(const Interaction& measured, const InteractionStats& stats, std::span<const SensorModel> sensors,
                   const System& system, const Optics& optics, std::vector<std::string>& warnings);

}  // namespace tau0::reconstruction
