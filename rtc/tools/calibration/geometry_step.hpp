// Finds a sensor's geometry in the frames of a running controller, and gives it to that controller.
#pragma once

#include "rtc/tools/calibration/remote_loop.hpp"
#include "rtc/tools/geometry/sensor_files.hpp"

namespace tau0::calibration {

struct GeometryOptions {
  Connection connection;
  geometry::SensorRequest request;    ///< Without a frame, the controller gives some.
  std::optional<std::string> sensor;  ///< It may be left out if only one has pixels.
  bool applies = false;
};

/// A new geometry costs the controller its matrix and that sensor's reference slopes. If it had a matrix, its
/// configuration is first saved within the result's folder.
void run_geometry_step(const GeometryOptions& options, ProgressListener& listener);

}  // namespace tau0::calibration
