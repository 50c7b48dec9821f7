// Fits the optical model to a measured interaction matrix. That gives the scale of slopes and commands, and shows a
// model of some other system.
#pragma once

#include "rtc/tools/reconstruction/interaction_stats.hpp"
#include "rtc/tools/reconstruction/optical_model.hpp"

namespace tau0::reconstruction {

/// The measured matrix is the model's, times its sensor's gain and its mirror's.
struct ModelFit {
  std::vector<double> sensor_gains;
  std::vector<double> mirror_gains;  ///< The first deformable mirror's is 1.
  double least_correlation = 1;      ///< Among the pairs of a sensor and a mirror, with the noise allowed for.
  std::vector<std::size_t> dead;     ///< Of the actuators without a response, those that should have one.
};

/// Throws InputError, naming the sensor or mirror at fault. A fit that is poor but usable goes into `warnings`.
ModelFit fit_model(const Interaction& measured, const InteractionStats& stats, std::span<const SensorModel> sensors,
                   const System& system, const Optics& optics, std::vector<std::string>& warnings);

}  // namespace tau0::reconstruction
