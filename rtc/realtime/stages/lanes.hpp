// The arithmetic that the stages are written in. Real-time, on the CPU or the GPU.
//
//   pixels → calibrate → measure → slopes → reconstruct → correction → filter → project → limit → command
//
// Each stage is written once, over `Lanes`: a SIMD vector on the CPU, and one float for each thread on the GPU. The
// compiler fuses them. A product that is added to something goes through `fma`, or its rounding would be left to the
// compiler, and recordings would no longer verify.
#pragma once

#include "rtc/base/device_code.hpp"

namespace tau0 {

template <class L>
concept Lanes = requires(typename L::Floats value, float* memory) {
  L::splat(0.0F);
  L::load(memory);
  L::load_pixels(memory);  // Of any pixel type.
  L::store(memory, value);
  L::store_first(memory, value, 1U);  // No more than so many lanes.
  L::fma(value, value, value);
  L::clamp(value, value, value);
  L::positive_part(value);
  L::keep(value > 0.0F, value);  // Zero where the mask is clear, even for NaN.
  L::taint(value, value);        // The first, or NaN where the second is not finite.
};

}  // namespace tau0
