// What the sensors show when there is nothing to see: darks without light, and references with the mirrors at rest.
#pragma once

#include <vector>

#include "rtc/tools/calibration/remote_loop.hpp"

namespace tau0::calibration {

constexpr std::size_t usual_frames = 100;
/// Noise passes this threshold in one pixel of 740.
constexpr double usual_threshold_sigmas = 3;

struct Dark {
  std::size_t sensor = 0;
  std::vector<float> image;
  double level = 0;  ///< Its median, in counts.
  double noise = 0;  ///< Of a typical pixel from frame to frame, after the flat.
  std::size_t hot_pixels = 0;
};

/// For those of the sensors that have pixels. Throws Error if one has light, unless that is allowed.
std::vector<Dark> measure_darks(RemoteLoop& loop, std::span<const std::size_t> sensors, std::size_t frames,
                                bool allows_light);

struct Reference {
  std::size_t sensor = 0;
  std::vector<float> slopes;  ///< Whatever reference was in force.
  double rms = 0;
  double noise = 0;  ///< Of a slope, from frame to frame.
};

std::vector<Reference> measure_references(RemoteLoop& loop, std::span<const std::size_t> sensors, std::size_t frames);

}  // namespace tau0::calibration
