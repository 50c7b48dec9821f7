// Runs the calibrate and measure stages on a band, a vector of subapertures at a time. Real-time.
#pragma once

#include "kernels/cpu/buffered_windows.hpp"
#include "kernels/cpu/wide_windows.hpp"
#include "kernels/cpu/windows.hpp"

namespace tau0::cpu {

/// One pixel from each of a vector of subapertures. They mostly lie side by side, but not at the edge of a pupil.
template <class V, class Pixel>
[[gnu::always_inline]] inline typename V::Floats gather(const Calibration<V, Pixel>& calibration,
                                                        const std::uint32_t* pixel, std::uint32_t count,
                                                        std::ptrdiff_t shift) noexcept {
  if (count >= V::lanes && pixel[V::lanes - 1] - pixel[0] == V::lanes - 1) return calibration.at(pixel[0] + shift);
  typename V::Floats raw{};
  typename V::Floats dark{};
  typename V::Floats flat{};
  for (std::uint32_t lane = 0; lane < V::lanes; ++lane) {
    raw[lane] = static_cast<float>(calibration.raw[pixel[lane] + shift]);
    dark[lane] = calibration.dark[pixel[lane] + shift];
    flat[lane] = calibration.flat[pixel[lane] + shift];
  }
  return calibration.apply(raw, dark, flat);
}

template <class V, class Pixel>
[[gnu::flatten]] void measure_without_windows(const BandWork& given, std::uint32_t first, std::uint32_t end) noexcept {
  const BandWork work = given;  // A copy, so that the compiler need not read it again after each store.
  const Calibration<V, Pixel> calibration(work);
  for (std::uint32_t subaperture = first; subaperture < end; subaperture += V::lanes) {
    const std::uint32_t count = end - subaperture;
    measure_pixels<V, Pixel>(work, subaperture, count, [&](std::ptrdiff_t shift) {
      return gather(calibration, work.subaperture_pixel + subaperture, count, shift);
    });
  }
}

/// Not inlined, so that the other sensors' stack frame stays small.
template <class Isa, class Kind>
[[gnu::noinline]] void measure_buffered(const BandWork& work, std::uint32_t first, std::uint32_t end) noexcept {
  BufferedWindows<Isa>(work).template run<Kind>(first, end);
}

template <class Isa, class Wide>
void measure_windows(const BandWork& work, std::uint32_t first, std::uint32_t end) noexcept {
  if (work.sensor->centroider == Centroider::centre_of_gravity && !work.scalars.has_window_thresholds) {
    WindowMeasurer<Isa, Wide, false>(work).run(first, end);
  } else if (work.sensor->centroider == Centroider::matched_filter && !work.scalars.has_window_thresholds) {
    WindowMeasurer<Isa, Wide, true>(work).run(first, end);
  } else if (work.sensor->window <= max_held_window) {
    with_centroider(work.sensor->centroider, [&]<class Kind>(Kind) { measure_buffered<Isa, Kind>(work, first, end); });
  } else {
    for (; first < end; ++first)
      with_pixel_type(work.sensor->pixel_type,
                      [&]<class Pixel>(Pixel) { measure_wide_window<Isa, Pixel>(work, first); });
  }
}

template <class Isa, class Wide>
void measure(const BandWork& work, std::uint32_t first, std::uint32_t end) noexcept {
  if (work.sensor->type == SensorType::shack_hartmann) {
    measure_windows<Isa, Wide>(work, first, end);
  } else {
    with_pixel_type(work.sensor->pixel_type,
                    [&]<class Pixel>(Pixel) { measure_without_windows<Simd<Isa>, Pixel>(work, first, end); });
  }
}

template <class Isa>
WeightSums sum(const float* weights, std::uint32_t count, float cap) noexcept {
  using V = Simd<Isa>;
  typename V::Floats plain{};
  typename V::Floats capped{};
  for (std::uint32_t i = 0; i < count; i += V::lanes) {
    plain += V::load(weights + i);
    capped += V::clamp(V::load(weights + i), V::splat(0), V::splat(cap));
  }
  return {V::sum_lanes(plain), V::sum_lanes(capped)};
}

}  // namespace tau0::cpu
