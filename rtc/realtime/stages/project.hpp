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

/// Between frames, for a mirror's actuators from `first` to `end`. Each group of threads takes the means for itself,
/// which is cheaper than one more phase. The POLC term joins R·s, whose piston is that of all actuators; what the
/// filter keeps loses that of the active ones.
template <class Threads>
TAU0_DEVICE void remove_pistons(const Threads& threads, const HistoryWork& work, const MirrorLayout& mirror,
                                std::uint32_t first, std::uint32_t end) noexcept {
  const float* polc = work.row(HistoryRow::raw_polc_term);
  const float* past = work.row(HistoryRow::raw_past_terms);
  float polc_piston = 0;
  float past_piston = 0;
  if (mirror.removes_piston) {
    const std::uint32_t count = mirror.end - mirror.first;
    const float* is_active = work.tables + work.workspace.layout.is_active + mirror.first;
    polc_piston =
        threads.sum(count, [&](std::uint32_t i) { return polc[mirror.first + i]; }) / static_cast<float>(count);
    past_piston = threads.sum(count, [&](std::uint32_t i) { return past[mirror.first + i] * is_active[i]; }) /
                  struct_at<CoupledLimits>(work.tables, mirror.coupled_limits).active_actuators;
  }
  for (std::uint32_t a = first + threads.index(); a < end; a += threads.count()) {
    work.row(HistoryRow::polc_term)[a] = polc[a] - polc_piston;
    work.row(HistoryRow::past_terms)[a] = past[a] - past_piston;
  }
}

}  // namespace tau0
