// The matrix of a truth sensor: what the laser guide stars would see of the shape that gives its slopes.
#pragma once

#include "rtc/formats/config/optics.hpp"
#include "rtc/tools/reconstruction/reconstructor.hpp"

namespace tau0::reconstruction {

struct TruthMatrix {
  std::vector<float> values;  ///< All slopes × the truth sensor's.
  int radial_order = 0;       ///< The highest of the shapes.
};

/// From the model alone, since a truth sensor may be too slow to measure. The shapes are polynomials in the pupil. What
/// the natural stars control is left out. `measured` tells the slopes in use, and `sensor_gains` their scale.
/// Throws InputError if the sensor can tell no such shape.
TruthMatrix truth_matrix(const Interaction& measured, const System& system, const Optics& optics, std::size_t truth,
                         std::span<const double> sensor_gains, std::span<const std::size_t> unused_slopes);

}  // namespace tau0::reconstruction
