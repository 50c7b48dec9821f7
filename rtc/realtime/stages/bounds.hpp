// The part of the limit stage that couples actuators. Between frames, it turns the limits on neighbours and on the
// total stroke into bounds for each actuator's next command, so a frame waits for no other actuator. Each gets an equal
// share of the room that the last command left. A disabled or slaved actuator gets no room, and so its command is
// chosen here. Real-time, on the CPU or the GPU.
#pragma once

#include <algorithm>
#include <cmath>

#include "rtc/realtime/stages/workspace.hpp"

namespace tau0 {

class Bounds {
 public:
  TAU0_DEVICE Bounds(const HistoryWork& work, const MirrorLayout& mirror) noexcept
      : work_(work), mirror_(mirror), last_(work.state + work.stride()) {}

  /// For a mirror's actuators from `first` to `end`. Each group of threads sums the stroke for itself.
  template <class Threads>
  TAU0_DEVICE void find(const Threads& threads, std::uint32_t first, std::uint32_t end) const noexcept {
    const auto& limits = struct_at<CoupledLimits>(work_.tables, mirror_.coupled_limits);
    const std::uint32_t count = mirror_.end - mirror_.first;
    const float stroke = threads.sum(count, [&](std::uint32_t i) { return std::fabs(last_[mirror_.first + i]); });
    const float growth = std::max(limits.stroke - stroke, 0.0F) / static_cast<float>(count);
    for (std::uint32_t a = first + threads.index(); a < end; a += threads.count()) find(a, limits.difference, growth);
  }

 private:
  TAU0_DEVICE static float clamp(float value, float least, float most) noexcept {
    return std::max(std::min(value, most), least);
  }
  [[nodiscard]] TAU0_DEVICE float table(std::size_t offset, std::size_t a) const noexcept {
    return work_.tables[offset + a];
  }
  [[nodiscard]] TAU0_DEVICE std::uint32_t neighbour(std::uint32_t a, std::uint32_t side) const noexcept {
    return mirror_.first +
           static_cast<std::uint32_t>(table(work_.workspace.layout.neighbours + side * work_.stride(), a));
  }

  TAU0_DEVICE void find(std::uint32_t a, float most_difference, float growth) const noexcept {
    const TableLayout& at = work_.workspace.layout;
    const float last = last_[a];
    float highest = -INFINITY;
    float lowest = INFINITY;
    for (std::uint32_t side = 0; side < neighbour_sides; ++side) {
      const std::uint32_t b = neighbour(a, side);
      if (b == a) continue;
      const float beside = last_[b];
      highest = std::max(highest, beside);
      lowest = std::min(lowest, beside);
    }
    const float reach = std::fabs(last) + growth;
    float high = std::min(reach, last + std::max(most_difference - (last - lowest), 0.0F) / 2);
    float low = std::max(-reach, last - std::max(most_difference - (highest - last), 0.0F) / 2);
    if (table(at.is_active, a) == 0) {
      const float step = table(at.walk_step, a);
      low = high = clamp(clamp(table(at.offset, a) + masters_mean(a), last - step, last + step), low, high);
    }
    work_.row(HistoryRow::low)[a] = clamp(low, table(at.low, a), table(at.high, a));
    work_.row(HistoryRow::high)[a] = clamp(high, table(at.low, a), table(at.high, a));
  }

  /// How far a slaved actuator's active neighbours are from their flat.
  [[nodiscard]] TAU0_DEVICE float masters_mean(std::uint32_t a) const noexcept {
    const TableLayout& at = work_.workspace.layout;
    float sum = 0;
    float masters = 0;
    for (std::uint32_t side = 0; side < neighbour_sides && table(at.is_slaved, a) != 0; ++side) {
      const std::uint32_t b = neighbour(a, side);
      sum += table(at.is_active, b) != 0 ? last_[b] - table(at.offset, b) : 0;
      masters += table(at.is_active, b);
    }
    return sum / std::max(masters, 1.0F);
  }

  const HistoryWork& work_;
  const MirrorLayout& mirror_;
  const float* last_;
};

}  // namespace tau0
