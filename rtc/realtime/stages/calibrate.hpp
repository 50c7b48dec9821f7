// The calibrate stage: dark, background, flat and threshold. Real-time, on the CPU or the GPU.
#pragma once

#include "rtc/realtime/stages/workspace.hpp"

namespace tau0 {

template <Lanes L, class Pixel>
struct Calibration {
  using Floats = typename L::Floats;

  TAU0_DEVICE explicit Calibration(const BandWork& work) noexcept
      : raw(reinterpret_cast<const Pixel*>(work.pixels)),
        dark(work.dark),
        flat(work.flat),
        scalars(work.scalars),
        background(work.background) {}

  /// Never negative, and NaN if the value is not finite.
  [[nodiscard]] TAU0_DEVICE Floats apply(Floats raws, Floats darks, Floats flats) const noexcept {
    const Floats value = L::fma(raws - darks - background, flats, L::splat(-scalars.threshold));
    return L::taint(L::positive_part(value), value);
  }

  /// The pixels from this one on.
  [[nodiscard]] TAU0_DEVICE Floats at(std::ptrdiff_t pixel) const noexcept {
    return apply(L::load_pixels(raw + pixel), L::load(dark + pixel), L::load(flat + pixel));
  }

  const Pixel* raw;
  const float* dark;
  const float* flat;
  SensorScalars scalars;
  float background;
};

}  // namespace tau0
