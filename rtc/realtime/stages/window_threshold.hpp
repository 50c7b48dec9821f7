// The threshold of one Shack-Hartmann window, which comes before any centroider. Real-time, on the CPU or the GPU.
#pragma once

#include "rtc/realtime/stages/workspace.hpp"

namespace tau0 {

/// For the windows from this one on, given their brightest pixels: their own, or a share of that if it is more.
template <Lanes L>
TAU0_DEVICE typename L::Floats window_threshold(const BandWork& work, std::uint32_t first,
                                                typename L::Floats peak) noexcept {
  const auto own = L::load(work.floors + work.subapertures + first);
  return L::clamp(peak * work.scalars.peak_share, own, L::splat(FLT_MAX));
}

template <Lanes L>
TAU0_DEVICE typename L::Floats above(typename L::Floats pixel, typename L::Floats threshold) noexcept {
  return L::taint(L::positive_part(pixel - threshold), pixel);
}

}  // namespace tau0
