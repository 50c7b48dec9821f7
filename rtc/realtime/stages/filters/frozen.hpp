// The filter of a loop that is open or on hold. Real-time, on the CPU or the GPU.
#pragma once

#include "rtc/realtime/stages/lanes.hpp"

namespace tau0 {

template <Lanes L>
struct FrozenFilter {
  using Floats = typename L::Floats;
  static constexpr bool is_frozen = true;

  TAU0_DEVICE static Floats apply(std::size_t /*a*/, Floats /*correction*/, Floats state) noexcept { return state; }
};

}  // namespace tau0
