// Slopes for the four sensor types, a vector of subapertures at a time.
#pragma once

#include <cstddef>

#include "kernels/cpu/centroiders.hpp"
#include "kernels/cpu/windows.hpp"

namespace tau0::cpu {

/// For the types whose subapertures are single pixels.
template <class Isa, class Pixel>
class Measurer {
 public:
  explicit Measurer(const BandWork& work) noexcept : work_(work), pixels_(work) {}

  void run(std::uint32_t first, std::uint32_t end) const noexcept {
    for (std::uint32_t subaperture = first; subaperture < end; subaperture += lanes) {
      const std::uint32_t count = end - subaperture < lanes ? end - subaperture : lanes;
      switch (work_.sensor->type) {
        case SensorType::shack_hartmann: break;
        case SensorType::pyramid: pyramid(subaperture, count); break;
        case SensorType::pixels: image(subaperture, count); break;
        case SensorType::slopes: upstream(subaperture, count); break;
      }
    }
  }

 private:
  using V = Simd<Isa>;
  using Floats = typename V::Floats;
  static constexpr std::uint32_t lanes = V::lanes;

  /// One pixel from each of a vector of subapertures. They mostly lie side by side, but not at the edge of a pupil.
  [[nodiscard]] Floats calibrated_subapertures(std::uint32_t subaperture, std::uint32_t count,
                                               std::ptrdiff_t shift) const noexcept {
    const std::uint32_t* pixel = work_.subaperture_pixel + subaperture;
    if (count == lanes && pixel[lanes - 1] - pixel[0] == lanes - 1) return pixels_.run(pixel[0] + shift);
    Floats raw{};
    Floats dark{};
    Floats flat{};
    for (std::uint32_t lane = 0; lane < lanes; ++lane) {
      raw[lane] = static_cast<float>(pixels_.raw[pixel[lane] + shift]);
      dark[lane] = work_.dark[pixel[lane] + shift];
      flat[lane] = work_.flat[pixel[lane] + shift];
    }
    return pixels_.apply(raw, dark, flat);
  }

  void pyramid(std::uint32_t subaperture, std::uint32_t count) const noexcept {
    const Floats a = calibrated_subapertures(subaperture, count, work_.sensor->pupil_shift[0]);
    const Floats b = calibrated_subapertures(subaperture, count, work_.sensor->pupil_shift[1]);
    const Floats c = calibrated_subapertures(subaperture, count, work_.sensor->pupil_shift[2]);
    const Floats d = calibrated_subapertures(subaperture, count, work_.sensor->pupil_shift[3]);
    V::store_first(work_.slopes + subaperture, (b - a) + (d - c), count);
    V::store_first(work_.slopes + work_.subapertures + subaperture, (c - a) + (d - b), count);
    V::store_first(work_.weights + subaperture, (a + b) + (c + d), count);
  }

  void image(std::uint32_t subaperture, std::uint32_t count) const noexcept {
    const Floats p = calibrated_subapertures(subaperture, count, 0);
    V::store_first(work_.slopes + subaperture, p, count);
    V::store_first(work_.weights + subaperture, p, count);
  }

  void upstream(std::uint32_t subaperture, std::uint32_t count) const noexcept {
    const Floats slope =
        V::load_pixels(pixels_.raw + work_.subaperture_pixel[subaperture]) - V::load(work_.reference + subaperture);
    V::store_first(work_.slopes + subaperture, slope, count);
    V::store_first(work_.weights + subaperture, V::taint(V::splat(1), slope), count);
  }

  // A copy, so that the compiler need not read it again after each store.
  const BandWork work_;
  const Calibration<Isa, Pixel> pixels_;
};

template <class Isa, class Wide>
void measure(const BandWork& work, std::uint32_t first, std::uint32_t end) noexcept {
  if (work.sensor->centroider != Centroider::centre_of_gravity) return measure_held_windows<Isa>(work, first, end);
  with_pixel_type(work.sensor->pixel_type, [&]<class Pixel>(Pixel) {
    if (work.sensor->type == SensorType::shack_hartmann) return WindowMeasurer<Isa, Wide, Pixel>(work).run(first, end);
    Measurer<Isa, Pixel>(work).run(first, end);
  });
}

template <class Isa>
float sum(const float* values, std::uint32_t count) noexcept {
  using V = Simd<Isa>;
  typename V::Floats total{};
  for (std::uint32_t i = 0; i < count; i += V::lanes) total += V::load(values + i);
  return V::sum_lanes(total);
}

}  // namespace tau0::cpu
