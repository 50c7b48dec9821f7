// The parts of the filter, project and limit stages that do not need the coming frame, run while the loop would wait
// for it. Real-time, on the CPU or the GPU.
#pragma once

#include <algorithm>

#include "rtc/realtime/stages/bounds.hpp"
#include "rtc/realtime/stages/filters/iir.hpp"
#include "rtc/realtime/stages/filters/predictor.hpp"
#include "rtc/realtime/stages/filters/pseudo_open_loop.hpp"
#include "rtc/realtime/stages/project.hpp"

namespace tau0 {

/// All threads must have finished a phase before any starts the next.
enum class HistoryPhase : std::uint8_t { shift, multiply, remove_piston };
constexpr std::uint32_t phases_of(HistoryUpdate update) noexcept {
  return update == HistoryUpdate::bounds || update == HistoryUpdate::project ? 1 : 3;
}

/// One phase, for the actuators from `first` to `end`. The `Threads` that share them provide:
///   index(), count()      this one's place among all, for work that goes an actuator each
///   group(), groups()     likewise for groups that sum together; `is_first_of_group()` is true for one of each
///   dot(row, vector, n)   for a whole group; both are aligned, and n is a multiple of `panel_rows`
///   dot_picked(weights, rows, picks, n)  likewise: n runs of `predictor_depth` weights, each times the row that it
///   picks sum(n, term)          for a whole group: of `term(i)` for each i below n
template <class Threads>
TAU0_DEVICE void update_filter_history(const Threads& threads, const HistoryWork& work, HistoryPhase phase,
                                       HistoryUpdate update, std::uint32_t first, std::uint32_t end) noexcept {
  for (const MirrorLayout& mirror : work.workspace.mirrors) {
    const std::uint32_t from = std::max(first, mirror.first);
    const std::uint32_t to = std::min(end, mirror.end);
    if (from >= to) continue;
    if (update == HistoryUpdate::bounds) {
      Bounds(work, mirror).find(threads, from, to);
      continue;
    }
    switch (phase) {
      case HistoryPhase::shift:
        for (std::uint32_t a = from + threads.index(); a < to; a += threads.count()) {
          sum_past_terms(work, a, update);
          if (work.product != nullptr || work.predictor != nullptr) delay_state(work, mirror, a);
        }
        break;
      case HistoryPhase::multiply:
        for (std::uint32_t a = from + threads.group(); a < to; a += threads.groups()) {
          add_offload(threads, work, mirror, a);
          find_polc_term(threads, work, mirror, a);
        }
        break;
      case HistoryPhase::remove_piston: remove_pistons(threads, work, mirror, from, to); break;
    }
  }
  if (work.predictor == nullptr || work.seen.empty() || update == HistoryUpdate::bounds) return;
  const PredictorHistory<Threads> predictor(threads, work, update);
  end = std::min(end, work.workspace.mirrors.back().end);
  switch (phase) {
    case HistoryPhase::shift: return predictor.take_outputs(first, end);
    case HistoryPhase::multiply: return predictor.multiply(first, end);
    case HistoryPhase::remove_piston: return predictor.predict(first, end);
  }
}

}  // namespace tau0
