// The centre of gravity (CoG). Real-time, on the CPU or the GPU.
#pragma once

#include "rtc/realtime/stages/workspace.hpp"

namespace tau0 {

/// A spot's position, in pixels from the centre of its window.
template <Lanes L>
struct Centroid {
  using Floats = typename L::Floats;

  Floats flux{};  ///< What decides whether the window is lit; NaN if a value was not finite.
  Floats x{};
  Floats y{};

  [[nodiscard]] TAU0_DEVICE static Centroid of_moments(Floats sum, Floats along_x, Floats along_y) noexcept {
    return {sum, along_x / sum, along_y / sum};
  }
};

/// It needs each pixel only once. So unless the windows have thresholds of their own, each engine sums its moments
/// while it calibrates, in windows of any size.
struct CentreOfGravity {
  template <Lanes L, class Window>
  TAU0_DEVICE static Centroid<L> locate(Window& window, const SensorScalars& /*scalars*/) noexcept {
    return window.centre_of_gravity([](typename L::Floats pixel, std::uint32_t /*i*/) { return pixel; });
  }
};

}  // namespace tau0
