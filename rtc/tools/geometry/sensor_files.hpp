// From a frame of a wavefront sensor (WFS) to its entry in a configuration, with its arrays and a picture to check it
// by.
#pragma once

#include "rtc/tools/geometry/exposure.hpp"

namespace tau0::geometry {

struct SensorRequest {
  std::string frame;                      ///< A file of one frame, or of a cube to average.
  std::optional<std::string> frame_name;  ///< For messages, if the file is only a temporary one.
  std::optional<std::string> dark;
  std::string out;  ///< The folder.
  SensorType type = SensorType::shack_hartmann;
  std::optional<PixelType> pixel_type;  ///< By default as in the file.
  std::string name = "wfs";
  std::optional<std::string> source;
  std::optional<int> window;
  std::optional<double> pitch;
  std::vector<float> bad_pixels;  ///< The mask in force, if any.
  double least_light = 0.4;       ///< The share of the typical light from which a spot or a pixel is valid.
};

struct Summary {
  std::string text;  ///< Whole lines.
  std::vector<std::string> warnings;
};

/// Writes sensor.json, the arrays that it names, and overlay.png. If it throws, the folder's files are as they were.
Summary write_sensor_files(const SensorRequest& request);

}  // namespace tau0::geometry
