// Tells from raw pixels whether a sensor has light, and whether it has too much.
#pragma once

#include <optional>
#include <string>

#include "rtc/tools/calibration/exposure.hpp"

namespace tau0::calibration {

/// The pixels that the slopes are made from.
std::vector<std::size_t> pixels_in_use(const Sensor& sensor);

/// How far the spots or the pupils stand above their surroundings, in counts, if that is more than the noise and the
/// detector's own pattern explain. It needs no dark.
std::optional<double> visible_light(const Sensor& sensor, const Exposure& exposure);

struct Clipping {
  float level = 0;
  double pixels = 0;  ///< That are at it, in an average frame; 0 if nothing is clipped.
};

/// Looks among these pixels. A level counts if it is a converter's full scale, or if pixels never leave it while others
/// are noisy.
Clipping find_clipping(const Exposure& exposure, std::span<const std::size_t> pixels);
std::string describe(const Clipping& clipping);

/// What makes a whole frame unfit to find the geometry in, as in "is saturated: …".
std::optional<std::string> frame_problem(const Exposure& exposure);

/// Looks at a few frames. Throws Error if a sensor has no light or is saturated.
void require_light(RemoteLoop& loop);

}  // namespace tau0::calibration
