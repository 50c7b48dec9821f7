// Which part of the pupil each window of a Shack-Hartmann sensor sees.
#pragma once

#include <span>
#include <vector>

#include "rtc/model/system.hpp"

namespace tau0::sim {

struct Lenslet {
  std::size_t column;
  Point window;
  float gain;
};

/// A list for each row of the square grid that spans the pupil. `gains` has one for each window, or none. Throws
/// InputError unless the windows lie in rows and columns.
std::vector<std::vector<Lenslet>> find_lenslets(const Sensor& sensor, std::span<const float> gains);

}  // namespace tau0::sim
