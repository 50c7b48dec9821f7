// The terms of a control law that do not depend on the coming frame, worked out while the loop would be idle: a
// filter's history, the pseudo open loop, offloads and their piston. Real-time, on the processor or the GPU.
#pragma once

#include <algorithm>

#include "rtc/model/packed/layout.hpp"
#include "rtc/realtime/loop/loop_parameters.hpp"

namespace tau0 {

/// All who share the work must have finished a phase before any starts the next.
enum class Phase : std::uint8_t { recall, multiply, level };

/// The actuators from `first` to `end`, for a team of `Hands`, which provides:
///   index(), count()        this one's place among all, for work that goes an actuator each
///   group(), groups()       likewise for groups that sum together; `speaks()` is true for one of each
///   dot(row, vector, n)     for a whole group; both are aligned, and n is a multiple of `panel_rows`
///   sum(values, n)          for a whole group
template <class Hands>
struct FilterHistory {
  Hands hands;
  const Workspace& workspace;
  const float* tables;
  const float* product;  ///< Its rows are padded. Null without a pseudo open loop.
  const float* state;
  std::uint32_t first;
  std::uint32_t end;

  TAU0_DEVICE void run(Phase phase, HistoryUpdate how) const noexcept {
    for (const MirrorLayout& mirror : workspace.mirrors) {
      const std::uint32_t from = std::max(first, mirror.first);
      const std::uint32_t to = std::min(end, mirror.end);
      if (from >= to) continue;
      if (phase == Phase::recall) {
        for (std::uint32_t a = from + hands.index(); a < to; a += hands.count()) recall(mirror, a, how);
      } else if (phase == Phase::multiply) {
        for (std::uint32_t a = from + hands.group(); a < to; a += hands.groups()) multiply(mirror, a);
      } else {
        level(mirror, from, to, row(Past::raw_lead), row(Past::lead));
        level(mirror, from, to, row(Past::raw_carry), row(Past::carry));
      }
    }
  }

 private:
  [[nodiscard]] TAU0_DEVICE float* row(Past which) const noexcept { return workspace.past + workspace.at.of(which); }

  TAU0_DEVICE void recall(const MirrorLayout& mirror, std::uint32_t a, HistoryUpdate how) const noexcept {
    const std::size_t stride = workspace.at.memory_stride;
    float newer_state = state[a];
    float newer_correction = row(Past::newest)[a];
    float carry = 0;
    float seen = 0;
    for (std::size_t k = 0; k < history_depth; ++k) {
      float& past_state = row(Past::states)[k * stride + a];
      float& past_correction = row(Past::corrections)[k * stride + a];
      if (how == HistoryUpdate::advance) {
        std::swap(past_state, newer_state);
        std::swap(past_correction, newer_correction);
      } else if (how != HistoryUpdate::keep) {
        past_state = how == HistoryUpdate::settle ? newer_state : tables[workspace.at.resumed + (2 + k) * stride + a];
        if (how != HistoryUpdate::resume_states) past_correction = 0;
      }
      carry += tables[mirror.filter + k] * past_state + tables[mirror.filter + history_depth + k] * past_correction;
      seen += tables[TableLayout::delay + k] * past_state;
    }
    row(Past::raw_carry)[a] = carry;
    row(Past::seen)[a] = mirror.takes_offload ? 0 : seen;
  }

  /// A mirror that takes an offload has no part in the pseudo open loop, which would undo the offload.
  TAU0_DEVICE void multiply(const MirrorLayout& mirror, std::uint32_t a) const noexcept {
    const std::size_t stride = workspace.at.memory_stride;
    float lead = 0;
    if (mirror.takes_offload) {
      const float offload = hands.dot(tables + mirror.offload + (a - mirror.first) * stride, row(Past::states), stride);
      if (hands.speaks()) row(Past::raw_carry)[a] += offload;
    } else if (product != nullptr) {
      lead = row(Past::states)[a] - hands.dot(product + a * stride, row(Past::seen), stride);
    }
    if (hands.speaks()) row(Past::raw_lead)[a] = lead;
  }

  /// Each group takes the mean for itself, which is cheaper than one more phase.
  TAU0_DEVICE void level(const MirrorLayout& mirror, std::uint32_t from, std::uint32_t to, const float* raw,
                         float* levelled) const noexcept {
    const std::uint32_t count = mirror.end - mirror.first;
    const float piston = mirror.removes_piston ? hands.sum(raw + mirror.first, count) / static_cast<float>(count) : 0;
    for (std::uint32_t a = from + hands.index(); a < to; a += hands.count()) levelled[a] = raw[a] - piston;
  }
};

}  // namespace tau0
