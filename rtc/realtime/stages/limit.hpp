// The limit stage: the largest step from the last command, and then the actuator's range. Real-time, on the CPU or the
// GPU.
#pragma once

#include "rtc/realtime/stages/workspace.hpp"

namespace tau0 {

template <Lanes L>
class Limits {
 public:
  using Floats = typename L::Floats;

  TAU0_DEVICE Limits(const LawWork& work, std::size_t a) noexcept
      : limit_(L::load(work.tables + work.layout.limit + a)),
        step_(L::load(work.tables + work.layout.step + a)),
        last_(L::load(work.state + work.layout.stride + a)) {}

  [[nodiscard]] TAU0_DEVICE Floats apply(Floats wanted) const noexcept {
    return L::clamp(L::clamp(wanted, last_ - step_, last_ + step_), -limit_, limit_);
  }

 private:
  Floats limit_;
  Floats step_;
  Floats last_;
};

}  // namespace tau0
