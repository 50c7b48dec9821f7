#include "kernels/reference/reference_centroids.hpp"

#include <algorithm>
#include <numeric>

namespace tau0 {
namespace {

ReferenceCentroid centre_of_gravity(std::span<const double> pixels, std::size_t n) {
  const double centre = static_cast<double>(n - 1) / 2;
  ReferenceCentroid sums;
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

void keep_brightest(std::span<double> pixels, std::ptrdiff_t count) {
  double floor = 0;
  for (const double p : pixels) {
    if (p > floor && std::ranges::count_if(pixels, [p](double other) { return other >= p; }) > count) floor = p;
  }
  for (double& p : pixels) p = std::max(p - floor, 0.0);
}

ReferenceCentroid correlation_peak(std::span<const double> pixels, const float* spot, int n, int most) {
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

}  // namespace

ReferenceCentroid reference_centroid(const Sensor& sensor, const SensorCalibration& calibration,
                                     std::size_t subaperture, std::span<double> pixels) noexcept {
  const float* spot =
      calibration.spot.data() + (calibration.spot.size() > pixels.size() ? subaperture * pixels.size() : 0);
  switch (sensor.centroider) {
    case Centroider::centre_of_gravity: break;
    case Centroider::weighted:
      for (std::size_t i = 0; i < pixels.size(); ++i) pixels[i] *= spot[i];
      break;
    case Centroider::brightest: keep_brightest(pixels, calibration.brightest); break;
    case Centroider::correlation:
      return correlation_peak(pixels, spot, static_cast<int>(sensor.window), static_cast<int>(sensor.max_shift));
  }
  return centre_of_gravity(pixels, sensor.window);
}

}  // namespace tau0
