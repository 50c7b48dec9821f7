// The project stage: from the filter's state to the shape that the mirrors should take. A frame only adds the base.
// Offloads and piston removal are linear, so they are folded into the matrix and the filter's past terms. Real-time,
// on the CPU or the GPU.
#pragma once

#include "rtc/realtime/stages/workspace.hpp"

namespace tau0 {

template <Lanes L>
class Projection {
 public:
  using Floats = typename L::Floats;

  TAU0_DEVICE Projection(const LawWork& work, std::size_t a) noexcept
      : base_(L::load(work.tables + work.layout.base + a)) {
    if (work.frame.disturbance != nullptr) base_ += L::load(work.frame.disturbance + a);
  }

  [[nodiscard]] TAU0_DEVICE Floats to_command(Floats state) const noexcept { return base_ + state; }
  /// The state follows the limited command, so that it does not wind up.
  [[nodiscard]] TAU0_DEVICE Floats to_state(Floats command) const noexcept { return command - base_; }

 private:
  Floats base_;
};

/// Between frames, for a group of threads: adds what one actuator takes over from the mirror that it relieves.
template <class Threads>
TAU0_DEVICE void add_offload(const Threads& threads, const HistoryWork& work, const MirrorLayout& mirror,
                             std::uint32_t a) noexcept {
  if (!mirror.takes_offload) return;
  const float offload = threads.dot(work.tables + mirror.offload + (a - mirror.first) * work.stride(),
                                    work.row(HistoryRow::states), work.stride());
  if (threads.is_first_of_group()) work.row(HistoryRow::raw_past_terms)[a] += offload;
}

/// Between frames, for a mirror's actuators from `first` to `end`. Each group of threads takes the mean for itself,
/// which is cheaper than one more phase.
template <class Threads>
TAU0_DEVICE void remove_piston(const Threads& threads, const MirrorLayout& mirror, std::uint32_t first,
                               std::uint32_t end, const float* raw, float* result) noexcept {
  const std::uint32_t count = mirror.end - mirror.first;
  const float piston = mirror.removes_piston ? threads.sum(raw + mirror.first, count) / static_cast<float>(count) : 0;
  for (std::uint32_t a = first + threads.index(); a < end; a += threads.count()) result[a] = raw[a] - piston;
}

}  // namespace tau0
