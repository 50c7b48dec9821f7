// The peak of a window's cyclic correlation with a template, refined by a parabola on each axis.
#pragma once

#include <algorithm>
#include <numeric>
#include <tuple>

#include "kernels/reference/centroiders/centre_of_gravity.hpp"

namespace tau0::reference {

inline Centroid correlation(std::span<const double> pixels, const float* spot, int n, int most) {
  const auto overlap = [&](int dx, int dy) {
    double sum = 0;
    for (int i = 0; i < n * n; ++i) {
      const int moved = (i / n + dy + n) % n * n + (i % n + dx + n) % n;
      sum += (pixels[static_cast<std::size_t>(moved)] - pixels[0]) * spot[i];
    }
    return sum;
  };
  int x = 0;
  int y = 0;
  double peak = overlap(0, 0);
  for (int dy = -most; dy <= most; ++dy) {
    for (int dx = -most; dx <= most; ++dx) {
      if (const double value = overlap(dx, dy); value > peak) std::tie(peak, x, y) = std::tuple(value, dx, dy);
    }
  }
  const auto vertex = [peak](double before, double after) {
    const double curvature = before - 2 * peak + after;
    return curvature < 0 ? std::clamp((before - after) / (2 * curvature), -0.5, 0.5) : 0;
  };
  return {std::accumulate(pixels.begin(), pixels.end(), 0.0), x + vertex(overlap(x - 1, y), overlap(x + 1, y)),
          y + vertex(overlap(x, y - 1), overlap(x, y + 1))};
}

}  // namespace tau0::reference
