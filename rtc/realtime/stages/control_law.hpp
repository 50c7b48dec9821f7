// The control law: the filter, project and limit stages, fused. Every command of a fast engine comes from here. The
// limits are last, and are no choice of the caller's. Real-time, on the CPU or the GPU.
#pragma once

#include "rtc/realtime/stages/filter.hpp"
#include "rtc/realtime/stages/limit.hpp"
#include "rtc/realtime/stages/project.hpp"
#include "rtc/realtime/stages/reconstruct.hpp"

namespace tau0 {

/// From R·s to the command of the actuators from `a` on. It writes their next state, and makes `fault` NaN if a result
/// is not finite.
template <Lanes L, class Filter>
TAU0_DEVICE typename L::Floats apply_control_law(const LawWork& work, const Filter& filter, std::size_t a,
                                                 typename L::Floats correction, typename L::Floats& fault) noexcept {
  // These are loaded before a filter stores anything, so that the waits for them overlap.
  const Projection<L> projection(work, a);
  const Limits<L> limits(work, a);
  const auto state = L::load(work.state + a);

  const auto wanted = projection.to_command(filter.apply(a, correction, state));
  const auto command = limits.apply(wanted);

  const auto next_state = Filter::is_frozen ? state : projection.to_state(command);
  L::store(work.next_state + a, next_state);
  L::store(work.next_state + work.layout.stride + a, command);
  if (work.header.is_modal) {
    L::store(work.row(HistoryRow::correction) + a, correction);
    L::store(work.row(HistoryRow::cut) + a, command - wanted);
  }
  fault = L::taint(L::taint(fault, wanted), next_state);
  return command;
}

}  // namespace tau0
