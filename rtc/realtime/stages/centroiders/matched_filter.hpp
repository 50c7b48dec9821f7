// The matched filter: each slope is the ratio of two weighted sums of a window's pixels. The weights come from
// rtc/model/packed/matched_filters.hpp. Real-time, on the CPU or the GPU.
#pragma once

#include "rtc/realtime/stages/centroiders/centre_of_gravity.hpp"

namespace tau0 {

/// A window's plain sum, and its sums with each plane of the filter.
template <Lanes L>
struct FilterSums {
  using Floats = typename L::Floats;

  Floats flux{};
  Floats x{};
  Floats y{};
  Floats signal{};  ///< The flux again, from the spot alone: blind to a background, such as that of clipped noise.

  /// The signal vanishes if the spot fades or strays. The gain then falls, and the slopes stay within the window.
  [[nodiscard]] TAU0_DEVICE Centroid<L> centroid(std::uint32_t side) const noexcept {
    const Floats divisor = L::clamp(signal, flux * 0.5F, L::splat(FLT_MAX));
    const Floats edge = L::splat(static_cast<float>(side) / 2);
    return {flux, L::clamp(x / divisor, -edge, edge), L::clamp(y / divisor, -edge, edge)};
  }
};

/// It needs each pixel only once. So unless the windows have thresholds of their own, the CPU sums while it calibrates.
struct MatchedFilter {
  template <Lanes L, class Window>
  TAU0_DEVICE static Centroid<L> locate(Window& window, const SensorScalars& /*scalars*/) noexcept {
    return window.filtered_centroid();
  }
};

}  // namespace tau0
