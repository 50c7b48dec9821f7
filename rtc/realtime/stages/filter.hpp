// The filter stage: the choice among the temporal filters. Real-time, on the CPU or the GPU.
//
// A filter is made for one frame. Its `apply(a, correction, state)` returns the state that it wants next, for the
// actuators from `a` on. One that `is_frozen` keeps its state even where the limits cut the command.
#pragma once

#include "rtc/realtime/stages/filters/blended.hpp"
#include "rtc/realtime/stages/filters/frozen.hpp"
#include "rtc/realtime/stages/filters/iir.hpp"
#include "rtc/realtime/stages/filters/integrator.hpp"
#include "rtc/realtime/stages/filters/projected.hpp"

namespace tau0 {

/// Calls `action` with the frame's filter.
template <Lanes L, class Action>
TAU0_DEVICE void with_filter(const LawWork& work, Action action) {
  switch (work.header.filter) {
    case FilterKind::frozen: return action(FrozenFilter<L>{});
    case FilterKind::integrator: return action(Integrator<L>(work));
    case FilterKind::iir: return action(IirFilter<L>(work));
    case FilterKind::projected: return action(ProjectedModes<L>{work});
    case FilterKind::blended: return action(BlendedFilter<L>(work));
  }
}

}  // namespace tau0
