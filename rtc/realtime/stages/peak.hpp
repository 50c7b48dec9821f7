// The peak of a cyclic correlation, as the fast engines find it. Real-time, on the processor or the GPU.
#pragma once

#include <cstdint>

#include "rtc/base/device_code.hpp"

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

}  // namespace tau0
