// The centre of gravity of the brightest pixels, less the next brightest.
#pragma once

#include <algorithm>

#include "kernels/reference/centroiders/centre_of_gravity.hpp"

namespace tau0::reference {

inline Centroid brightest(std::span<double> pixels, std::size_t n, std::ptrdiff_t count) {
  double floor = 0;
  for (const double p : pixels) {
    if (p > floor && std::ranges::count_if(pixels, [p](double other) { return other >= p; }) > count) floor = p;
  }
  for (double& p : pixels) p = std::max(p - floor, 0.0);
  return centre_of_gravity(pixels, n);
}

}  // namespace tau0::reference
