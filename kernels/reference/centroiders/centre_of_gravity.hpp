// The centre of gravity (CoG) of a window of n × n pixels.
#pragma once

#include <span>

namespace tau0::reference {

struct Centroid {
  double flux = 0;  ///< What decides whether the window is lit. The rest counts only if it is.
  double x = 0;
  double y = 0;
};

inline Centroid centre_of_gravity(std::span<const double> pixels, std::size_t n) {
  const double centre = static_cast<double>(n - 1) / 2;
  Centroid sums;
  for (std::size_t y = 0; y < n; ++y) {
    for (std::size_t x = 0; x < n; ++x) {
      const double p = pixels[y * n + x];
      sums.flux += p;
      sums.x += p * (static_cast<double>(x) - centre);
      sums.y += p * (static_cast<double>(y) - centre);
    }
  }
  return {sums.flux, sums.x / sums.flux, sums.y / sums.flux};
}

}  // namespace tau0::reference
