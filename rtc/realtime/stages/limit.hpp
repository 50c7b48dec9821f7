// The limit stage: the largest step from the last command, and then the actuator's range, or the narrower bounds of
// bounds.hpp. Real-time, on the CPU or the GPU.
#pragma once

#include "rtc/realtime/stages/workspace.hpp"

namespace tau0 {

template <Lanes L>
class Limits {
 public:
  using Floats = typename L::Floats;

  TAU0_DEVICE Limits(const LawWork& work, std::size_t a) noexcept
      : low_(L::load(work.lows() + a)),
        high_(L::load(work.highs() + a)),
        step_(L::load(work.steps() + a)),
        last_(L::load(work.state + work.layout.stride + a)) {}

  [[nodiscard]] TAU0_DEVICE Floats apply(Floats wanted) const noexcept {
    return L::clamp(L::clamp(wanted, last_ - step_, last_ + step_), low_, high_);
  }

 private:
  Floats low_;
  Floats high_;
  Floats step_;
  Floats last_;
};

}  // namespace tau0
