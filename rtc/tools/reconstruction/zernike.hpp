// Makes Zernike modes for a mirror's actuators.
#pragma once

#include "rtc/base/algebra/dense.hpp"
#include "rtc/formats/config/optics.hpp"

namespace tau0::reconstruction {

/// Of the mode with this index, where tip is 0 and tilt is 1. KL modes have about the same.
std::size_t radial_order(std::size_t mode);

/// Orthonormal rows, from tip (Z2) on in Noll's order. Each is its polynomial at these points, less what that shares
/// with piston and the ones before. They end where the points can no longer tell a polynomial from those.
algebra::Dense zernike(std::span<const Xy> points);

}  // namespace tau0::reconstruction
