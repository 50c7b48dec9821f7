// Puts a window of whole pixels on each subaperture's spot, as a grid if that is as good.
#pragma once

#include <array>

#include "rtc/model/system.hpp"
#include "rtc/tools/geometry/spots.hpp"

namespace tau0::geometry {

struct Windows {
  /// As a configuration's `grid` has it, along one axis.
  struct Axis {
    double origin = 0;
    double pitch = 0;
  };

  int side = 0;
  Image valid;                              ///< The lattice's rows × columns: 1 where there is a window, else 0.
  std::optional<std::array<Axis, 2>> grid;  ///< For x and y, if the lattice is square to the detector.
  std::vector<Point> corners;               ///< Each window's first pixel, in slope order.
  std::vector<Spot> spots;                  ///< In the same order.
  std::vector<Spot> cut_off;                ///< Valid spots too near the detector's edge for a window.
};

/// By default a window is the largest that does not overlap the next.
Windows place_windows(const Spots& spots, const Image& detector, std::optional<int> side);

}  // namespace tau0::geometry
