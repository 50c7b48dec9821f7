// The correlation centroider: the peak of a window's cyclic correlation with the sensor's `spot`, refined by a
// parabola on each axis. Real-time, on the CPU or the GPU.
#pragma once

#include "rtc/realtime/stages/centroiders/centre_of_gravity.hpp"

namespace tau0 {

/// The shifts that a correlation tries, by rank: of equal peaks the first counts, and that is no shift at all.
struct Shift {
  std::int32_t x;
  std::int32_t y;

  static constexpr std::uint32_t count(std::uint32_t most) noexcept { return (2 * most + 1) * (2 * most + 1); }
  static constexpr Shift ranked(std::uint32_t rank, std::uint32_t most) noexcept {
    const std::uint32_t cell = rank == 0 ? count(most) / 2 : rank - (rank <= count(most) / 2 ? 1 : 0);
    const auto reach = static_cast<std::int32_t>(most);
    return {static_cast<std::int32_t>(cell % (2 * most + 1)) - reach,
            static_cast<std::int32_t>(cell / (2 * most + 1)) - reach};
  }
};

/// Where the parabola through three values has its top, within half a pixel of the middle one. For a float or a vector.
template <class Value>
[[gnu::always_inline]] TAU0_DEVICE Value vertex_of(Value before, Value peak, Value after) noexcept {
  const Value half = Value{} + 0.5F;
  const Value bend = (peak - before) + (peak - after);
  const Value offset = bend > 0.0F ? half * (after - before) / bend : Value{};
  const Value capped = offset < half ? offset : half;
  return capped > -half ? capped : -half;
}

/// The search is the engine's: the CPU gives each lane a window, and the GPU gives each lane a shift.
struct Correlation {
  template <Lanes L, class Window>
  TAU0_DEVICE static Centroid<L> locate(Window& window, const SensorScalars& /*scalars*/) noexcept {
    return window.correlation_peak();
  }
};

}  // namespace tau0
