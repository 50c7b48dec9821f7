// From an exposure to a sensor's entry in a configuration, with its arrays and a picture to check it by.
#pragma once

#include "rtc/tools/geometry/exposure.hpp"

namespace tau0::geometry {

struct Request {
  SensorType type = SensorType::shack_hartmann;
  std::string name = "wfs";
  std::optional<std::string> source;
  std::optional<int> window;
  std::optional<double> pitch;
  double least_light = 0.4;  ///< The share of the typical light from which a spot or a pixel is valid.
};

struct Findings {
  std::string summary;  ///< Whole lines.
  std::vector<std::string> warnings;
};

/// Writes sensor.json, the arrays that it names, and overlay.png. If it throws, the folder's files are as they were.
Findings write_sensor_files(const Exposure& exposure, const Request& request, const std::filesystem::path& folder);

}  // namespace tau0::geometry
