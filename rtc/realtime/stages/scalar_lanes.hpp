// `Lanes` of one value, as each thread of the GPU has. Real-time.
#pragma once

#include <cmath>
#include <cstdint>

#include "rtc/base/device_code.hpp"

namespace tau0 {

/// Pixels and tables change while the kernel runs, so they take plain loads, never the read-only path.
struct ScalarLanes {
  using Floats = float;

  TAU0_DEVICE static float splat(float value) noexcept { return value; }
  TAU0_DEVICE static float load(const float* from) noexcept { return *from; }
  template <class Pixel>
  TAU0_DEVICE static float load_pixels(const Pixel* from) noexcept {
    return static_cast<float>(*from);
  }
  TAU0_DEVICE static void store(float* to, float value) noexcept { *to = value; }
  TAU0_DEVICE static void store_first(float* to, float value, std::uint32_t /*count*/) noexcept { *to = value; }

  TAU0_DEVICE static float fma(float a, float b, float c) noexcept { return fmaf(a, b, c); }
  TAU0_DEVICE static float clamp(float value, float least, float most) noexcept {
    return fmaxf(fminf(value, most), least);
  }
  TAU0_DEVICE static float positive_part(float value) noexcept { return fmaxf(value, 0); }
  TAU0_DEVICE static float keep(bool mask, float value) noexcept { return mask ? value : 0; }
  TAU0_DEVICE static float taint(float value, float suspect) noexcept { return value + poison(suspect); }
};

}  // namespace tau0
