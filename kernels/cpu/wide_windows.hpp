// The centre of gravity of windows that have thresholds of their own, but are too large to buffer. Real-time.
#pragma once

#include "kernels/cpu/simd.hpp"
#include "rtc/realtime/stages/measure.hpp"

namespace tau0::cpu {

template <class Isa, class Pixel>
[[gnu::flatten, gnu::noinline]] void measure_wide_window(const BandWork& work, std::uint32_t subaperture) noexcept {
  using V = Simd<Isa>;
  using Floats = typename V::Floats;
  constexpr std::ptrdiff_t lanes = V::lanes;
  const Calibration<V, Pixel> calibration(work);
  const std::ptrdiff_t side = work.sensor->window;
  const float centre = static_cast<float>(side - 1) / 2;
  // A vector ends at or before the window's right edge, so that it reads no pixel that the camera is still writing.
  const auto for_each_vector = [&](auto take) {
    for (std::ptrdiff_t y = 0; y < side; ++y) {
      const std::ptrdiff_t row = work.subaperture_pixel[subaperture] + y * work.sensor->width;
      for (std::ptrdiff_t left = side - lanes; left + lanes > 0; left -= lanes) {
        const Floats x = V::lane_numbers() + static_cast<float>(left);
        take(V::keep(x >= 0.0F, calibration.at(row + left)), x - centre, V::splat(static_cast<float>(y) - centre));
      }
    }
  };
  Floats peaks{};
  for_each_vector([&](Floats pixels, Floats /*x*/, Floats /*y*/) { peaks = pixels > peaks ? pixels : peaks; });
  float peak = 0;
  for (std::ptrdiff_t lane = 0; lane < lanes; ++lane) peak = peaks[lane] > peak ? peaks[lane] : peak;

  const Floats threshold = V::splat(window_threshold<V>(work, subaperture, V::splat(peak))[0]);
  Floats flux{};
  Floats along_x{};
  Floats along_y{};
  for_each_vector([&](Floats pixels, Floats x, Floats y) {
    const Floats p = above<V>(pixels, threshold);
    flux += p;
    along_x = V::fma(p, x, along_x);
    along_y = V::fma(p, y, along_y);
  });
  const auto total = [](Floats sums) { return V::splat(V::sum_lanes(sums)); };
  CentroidSlopes<V>(work, subaperture).store(Centroid<V>::of_moments(total(flux), total(along_x), total(along_y)), 1);
}

}  // namespace tau0::cpu
