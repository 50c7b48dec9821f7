// A band's pixels, calibrated a vector at a time.
#pragma once

#include <cstddef>

#include "kernels/cpu/simd.hpp"
#include "rtc/model/packed/layout.hpp"

namespace tau0::cpu {

template <class Isa, class Pixel>
struct Calibration {
  using V = Simd<Isa>;
  using Floats = typename V::Floats;

  explicit Calibration(const BandWork& work) noexcept
      : raw(reinterpret_cast<const Pixel*>(work.pixels)),
        dark(work.dark),
        flat(work.flat),
        threshold(V::splat(work.threshold)) {}

  [[nodiscard]] Floats apply(Floats raws, Floats darks, Floats flats) const noexcept {
    const Floats value = V::fma(raws - darks, flats, -threshold);
    return V::taint(V::positive_part(value), value);
  }

  [[nodiscard]] Floats run(std::ptrdiff_t pixel) const noexcept {
    return apply(V::load_pixels(raw + pixel), V::load(dark + pixel), V::load(flat + pixel));
  }

  void prefetch(std::ptrdiff_t pixel) const noexcept {
    __builtin_prefetch(raw + pixel);
    __builtin_prefetch(dark + pixel);
    __builtin_prefetch(flat + pixel);
  }

  const Pixel* raw;
  const float* dark;
  const float* flat;
  Floats threshold;
};

}  // namespace tau0::cpu
