// A wavefront sensor (WFS) in AOT's terms: one of its two types, and a square mask of subapertures.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "rtc/model/system.hpp"

namespace tau0::aot {

struct SensorGeometry {
  bool is_pyramid = false;  ///< Else it is a Shack-Hartmann.
  std::size_t dimensions = 2;
  std::size_t subapertures = 0;
  std::size_t mask_side = 0;       ///< 0 if there is no mask.
  std::vector<std::size_t> cells;  ///< Each subaperture's row-major index in the mask.
  std::vector<double> x_offsets;   ///< Of each copy of the mask; without a mask, of each window.
  std::vector<double> y_offsets;
  std::optional<double> subaperture_size;
  std::vector<std::string> notes;
};

/// `stated_types` has a NAME=TYPE for each sensor whose optics tau0 does not know. Throws InputError.
std::vector<SensorGeometry> sensor_geometries(const System& system, const std::vector<std::string>& stated_types);

/// Each subaperture's index in its cell, and -1 elsewhere.
std::vector<float> mask_of(const SensorGeometry& geometry);

}  // namespace tau0::aot
