// The leaky integrator. Real-time, on the CPU or the GPU.
#pragma once

#include "rtc/realtime/stages/workspace.hpp"

namespace tau0 {

/// What turns R·s into any filter's input: minus the gain, as far as it has been ramped up.
constexpr float loop_gain(const TableHeader& header, const FrameParameters& frame) noexcept {
  return -static_cast<float>(header.scalars.gain) * frame.gain_share;
}

template <Lanes L>
class Integrator {
 public:
  using Floats = typename L::Floats;
  static constexpr bool is_frozen = false;

  TAU0_DEVICE explicit Integrator(const LawWork& work) noexcept
      : gain_(L::splat(loop_gain(work.header, work.frame))),
        pole_(L::splat(static_cast<float>(1 - work.header.scalars.leak))) {}

  [[nodiscard]] TAU0_DEVICE Floats apply(std::size_t /*a*/, Floats correction, Floats state) const noexcept {
    return L::fma(gain_, correction, pole_ * state);
  }

 private:
  Floats gain_;
  Floats pole_;
};

}  // namespace tau0
