// Measures the sensors' dark frames and their read noise.
#pragma once

#include <vector>

#include "rtc/tools/calibration/exposure.hpp"

namespace tau0::calibration {

/// For a dark or a reference.
constexpr std::size_t default_frames = 100;
/// Noise passes this threshold in one pixel of 740.
constexpr double default_threshold_sigmas = 3;

struct Dark {
  std::size_t sensor = 0;
  Shape shape;
  std::vector<float> image;
  double noise = 0;  ///< Of a typical pixel from frame to frame, after the flat.

  /// So many times the noise, as the text of a setting.
  [[nodiscard]] std::string threshold(double sigmas) const;
};

/// Measures and reports those of the sensors that have pixels. Throws Error if one has light, unless that is allowed.
std::vector<Dark> measure_darks(RemoteLoop& loop, std::span<const std::size_t> sensors, std::size_t frames,
                                bool allows_light);

}  // namespace tau0::calibration
