// A matrix for `add_rows`. Each thread has its own run of every row, in memory of its own.
#pragma once

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "kernels/cpu/routines.hpp"
#include "rtc/base/pages.hpp"

namespace tau0::cpu {

/// Where a worker's part of `count` things begins.
constexpr std::uint32_t part_begin(std::uint32_t count, unsigned worker, unsigned workers) noexcept {
  return static_cast<std::uint32_t>(std::uint64_t{count} * worker / workers);
}

/// Whole panels of actuators or of modes.
struct PanelRange {
  std::uint32_t first = 0;
  std::uint32_t end = 0;

  static constexpr PanelRange part_of(std::size_t count, unsigned worker, unsigned workers) noexcept {
    const std::uint32_t panels = divide_up(static_cast<std::uint32_t>(count), panel_rows);
    return {part_begin(panels, worker, workers) * panel_rows, part_begin(panels, worker + 1, workers) * panel_rows};
  }
};

class RowBank {
 public:
  /// What a step of i16 is worth in a row that is rounded.
  static float scale_of(std::span<const float> row) noexcept {
    const auto [least, most] = std::ranges::minmax(row);
    return std::max(std::max(-least, most) / INT16_MAX, FLT_MIN);
  }

  /// The sizes stay the same. Memory is reused unless the entries change: giving it back interrupts the loop's cores.
  void allocate(std::size_t rows, std::size_t width, bool is_rounded, unsigned workers) {
    if (parts_.size() == workers && is_rounded == is_rounded_) return;
    is_rounded_ = is_rounded;
    scales_.assign(rows, 1);
    parts_.clear();
    for (unsigned w = 0; w < workers; ++w) {
      const PanelRange own = PanelRange::part_of(width, w, workers);
      parts_.push_back({own, Pages(rows * (own.end - own.first) * entry_bytes())});
    }
  }

  void fill_row(std::size_t row, std::span<const float> values) {
    const float scale = scales_[row] = is_rounded_ ? scale_of(values) : 1;
    for (const auto& [own, memory] : parts_) {
      const std::size_t start = row * (own.end - own.first);
      for (std::size_t i = own.first; i < std::min<std::size_t>(own.end, values.size()); ++i) {
        if (is_rounded_) {
          memory.as<std::int16_t>()[start + i - own.first] = static_cast<std::int16_t>(std::lround(values[i] / scale));
        } else {
          memory.as<float>()[start + i - own.first] = values[i];
        }
      }
    }
  }

  // The rest is real-time.

  /// A worker's part of `count` rows.
  [[nodiscard]] std::span<std::byte> tile(unsigned worker, std::size_t first, std::size_t count) const noexcept {
    const auto& [own, memory] = parts_[worker];
    const std::size_t row_bytes = std::size_t{own.end - own.first} * entry_bytes();
    return memory.bytes().subspan(first * row_bytes, count * row_bytes);
  }
  /// For the rows from `first` on, one for each factor. `sums` has all workers' parts.
  [[nodiscard]] RowsWork work(unsigned worker, std::span<const float> factors, float* sums, std::size_t first = 0,
                              float factor = 1) const noexcept {
    const PanelRange own = parts_[worker].own;
    return {.rows = tile(worker, first, 0).data(),
            .count = static_cast<std::uint32_t>(factors.size()),
            .width = own.end - own.first,
            .is_rounded = is_rounded_,
            .scales = &scales_[first],
            .factors = factors.data(),
            .factor = factor,
            .sums = sums + own.first};
  }
  /// All that is a worker's; nothing in an empty bank.
  [[nodiscard]] std::span<std::byte> memory_of(unsigned worker) const noexcept {
    return parts_.empty() ? std::span<std::byte>() : tile(worker, 0, scales_.size());
  }

 private:
  struct Part {
    PanelRange own;
    Pages memory;
  };

  [[nodiscard]] std::size_t entry_bytes() const noexcept { return is_rounded_ ? sizeof(std::int16_t) : sizeof(float); }

  bool is_rounded_ = false;
  std::vector<float> scales_;  ///< What turns each row's entries back into true ones.
  std::vector<Part> parts_;
};

}  // namespace tau0::cpu
