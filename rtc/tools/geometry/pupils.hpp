// Finds lit areas in an exposure: a pyramid sensor's four pupils, or whatever a `pixels` sensor is to use.
#pragma once

#include "rtc/model/system.hpp"
#include "rtc/tools/geometry/exposure.hpp"

namespace tau0::geometry {

struct LitArea {
  Image valid;  ///< 1 or 0.
  std::size_t count = 0;
  float pedestal = 0;
  std::size_t saturated = 0;  ///< Valid pixels that are.
};

struct Pupils {
  LitArea area;                     ///< Of one pupil.
  std::array<Position, 4> centres;  ///< Of A, B, C and D.
  std::array<Point, 4> corners;     ///< Their first pixels.
  double diameter_px = 0;
  double misalignment_px = 0;  ///< The most that whole pixels put two pupils out of line, along an axis.
};

/// A pixel is valid from this share of the typical one's light. Both throw NotFound.
Pupils find_pupils(const Exposure& exposure, double least_light);
LitArea find_lit_pixels(const Exposure& exposure, double least_light);

bool shows_four_pupils(const Exposure& exposure);

}  // namespace tau0::geometry
