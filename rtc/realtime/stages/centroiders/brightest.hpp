// Brightest-pixel selection: the centre of gravity of a window's `brightest` pixels, less the next brightest.
// Real-time, on the CPU or the GPU.
#pragma once

#include "rtc/realtime/stages/centroiders/centre_of_gravity.hpp"
#include "rtc/realtime/stages/window_threshold.hpp"

namespace tau0 {

struct BrightestPixels {
  template <Lanes L, class Window>
  TAU0_DEVICE static Centroid<L> locate(Window& window, const SensorScalars& scalars) noexcept {
    const auto floor = window.brightest_after(scalars.brightest);
    return window.centre_of_gravity(
        [floor](typename L::Floats pixel, std::uint32_t /*i*/) { return above<L>(pixel, floor); });
  }
};

}  // namespace tau0
