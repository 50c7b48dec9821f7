// The weighted centre of gravity (WCoG).
#pragma once

#include "kernels/reference/centroiders/centre_of_gravity.hpp"

namespace tau0::reference {

inline Centroid weighted(std::span<double> pixels, std::size_t n, const float* spot) {
  for (std::size_t i = 0; i < pixels.size(); ++i) pixels[i] *= spot[i];
  return centre_of_gravity(pixels, n);
}

}  // namespace tau0::reference
