// Measures reference slopes: those of the calibration source, with the mirrors at rest.
#pragma once

#include "rtc/tools/calibration/remote_loop.hpp"

namespace tau0::calibration {

struct Reference {
  std::size_t sensor = 0;
  std::vector<float> slopes;  ///< They do not depend on the reference that was in force.
};

/// Measures and reports them. Throws Error if a sensor has no light.
std::vector<Reference> measure_references(RemoteLoop& loop, std::span<const std::size_t> sensors, std::size_t frames);

}  // namespace tau0::calibration
