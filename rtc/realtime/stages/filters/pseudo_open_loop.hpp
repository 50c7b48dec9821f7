// Pseudo open-loop control (POLC), as a term that the IIR filter adds to R·s. All of it is worked out between frames.
// A mirror that takes an offload has no part in it, or it would undo the offload. Real-time, on the CPU or the GPU.
#pragma once

#include "rtc/realtime/stages/workspace.hpp"

namespace tau0 {

/// Interpolates the state of one actuator that the coming frame sees.
TAU0_DEVICE void delay_state(const HistoryWork& work, const MirrorLayout& mirror, std::uint32_t a) noexcept {
  const float* shares = work.tables + work.workspace.layout.delay;
  float delayed = 0;
  for (std::size_t k = 0; k < history_depth; ++k)
    delayed += shares[k] * work.row(HistoryRow::states)[k * work.stride() + a];
  work.row(HistoryRow::delayed_state)[a] = mirror.takes_offload ? 0 : delayed;
}

/// For a group of threads, once all states are delayed: one actuator's state, less what the sensors see of the mirrors.
template <class Threads>
TAU0_DEVICE void find_polc_term(const Threads& threads, const HistoryWork& work, const MirrorLayout& mirror,
                                std::uint32_t a) noexcept {
  float term = 0;
  if (!mirror.takes_offload && work.product != nullptr && !work.seen.empty()) {
    term = work.row(HistoryRow::states)[a] -
           threads.dot(work.product + a * work.seen.size(), work.seen.data(), work.seen.size());
    term *= work.tables[work.workspace.layout.optical_gain + a];  // The filter's gain divides by it, for R·s.
  }
  if (threads.is_first_of_group()) work.row(HistoryRow::raw_polc_term)[a] = term;
}

}  // namespace tau0
