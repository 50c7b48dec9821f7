// Finds a Shack-Hartmann sensor's spots in an exposure.
#pragma once

#include "rtc/tools/geometry/exposure.hpp"
#include "rtc/tools/geometry/lattice.hpp"

namespace tau0::geometry {

struct Spots {
  Lattice lattice;
  std::vector<Spot> valid;  ///< In row-major order of the lattice.
  std::vector<Spot> faint;  ///< Spots with too little light to be valid.
  double scatter_px = 0;    ///< The RMS distance of the valid ones from their nodes.
  float pedestal = 0;
  std::size_t hot_pixels = 0;
  std::size_t saturated = 0;  ///< Valid spots with a saturated pixel.
};

/// A spot is valid from this share of the typical one's light. Throws NotFound.
Spots find_spots(const Exposure& exposure, double least_light, std::optional<double> pitch);

}  // namespace tau0::geometry
