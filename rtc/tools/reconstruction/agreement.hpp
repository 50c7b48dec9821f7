// Holds the model of an optics file against a measured interaction matrix: takes the scale of slopes and commands from
// it, and refuses a model of some other system.
#pragma once

#include "rtc/tools/reconstruction/optical_model.hpp"
#include "rtc/tools/reconstruction/survey.hpp"

namespace tau0::reconstruction {

/// The measured matrix is the model's, times its sensor's gain and its mirror's.
struct Agreement {
  std::vector<double> sensor_gains;
  std::vector<double> mirror_gains;  ///< The first deformable mirror's is 1.
  double least_correlation = 1;      ///< Among the pairs of a sensor and a mirror, with the noise allowed for.
  std::vector<std::size_t> dead;     ///< Of the actuators without a response, those that should have one.
};

/// Throws InputError, naming the sensor or mirror at fault. `warnings` gets a fit that is poor but will do.
Agreement compare(const Interaction& measured, const Survey& survey, std::span<const SensorModel> sensors,
                  const System& system, const Optics& optics, std::vector<std::string>& warnings);

}  // namespace tau0::reconstruction
