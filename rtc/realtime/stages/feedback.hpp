// What the actuators' limits have cut from a modal loop's command goes back into its modes, so that none winds up.
// Real-time, on the CPU or the GPU.
#pragma once

#include <algorithm>

#include "rtc/model/packed/layout.hpp"

namespace tau0 {

/// The state of mode k, given its coefficient in that cut. A mode without gain takes none: nothing winds it up, and
/// nothing would take the feedback out again.
TAU0_DEVICE float fed_back(const float* tables, const TableLayout& modes, std::size_t k, float state,
                           float cut) noexcept {
  const float limit = tables[modes.high + k];
  return tables[modes.gain + k] == 0 ? state : std::max(std::min(state + cut, limit), -limit);
}

}  // namespace tau0
