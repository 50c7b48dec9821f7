// What the actuators of a modal loop have in place of a filter. Their correction is B·m, which has been filtered mode
// by mode, and only a mirror that takes an offload has past terms. Real-time, on the CPU or the GPU.
#pragma once

#include "rtc/realtime/stages/workspace.hpp"

namespace tau0 {

template <Lanes L>
struct ProjectedModes {
  using Floats = typename L::Floats;
  static constexpr bool is_frozen = false;

  [[nodiscard]] TAU0_DEVICE Floats apply(std::size_t a, Floats correction, Floats /*state*/) const noexcept {
    return correction + L::load(work.row(HistoryRow::past_terms) + a);
  }

  const LawWork& work;
};

}  // namespace tau0
