// The weighted centre of gravity (WCoG): each pixel is multiplied by the sensor's `spot`. Real-time, on the CPU or the
// GPU.
#pragma once

#include "rtc/realtime/stages/centroiders/centre_of_gravity.hpp"

namespace tau0 {

struct WeightedCentreOfGravity {
  template <Lanes L, class Window>
  TAU0_DEVICE static Centroid<L> locate(Window& window, const SensorScalars& /*scalars*/) noexcept {
    // A plain product could be fused with the sum of the flux, which would change its last bit.
    return window.centre_of_gravity(
        [&](typename L::Floats pixel, std::uint32_t i) { return L::fma(pixel, window.spot(i), L::splat(0.0F)); });
  }
};

}  // namespace tau0
