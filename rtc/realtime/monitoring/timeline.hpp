// Latency against time. Real-time, in constant memory: when a run outgrows the bins, each two become one.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "rtc/realtime/monitoring/frame_timing.hpp"

namespace tau0 {

class Timeline {
 public:
  struct Spread {
    std::int64_t min_ns = INT64_MAX;
    std::int64_t max_ns = 0;
    double sum_ns = 0;
  };
  struct Bin {
    std::uint64_t timed = 0;
    std::uint64_t others = 0;       ///< Frames without a latency.
    std::array<Spread, 2> latency;  ///< By origin.

    void take(const Bin& other) noexcept;
  };

  /// Real-time.
  void add(const FrameTiming& timing) noexcept;

  /// When the first frame ended.
  [[nodiscard]] std::int64_t start_ns() const noexcept { return start_ns_; }
  [[nodiscard]] std::int64_t length_ns() const noexcept { return length_ns_; }
  [[nodiscard]] std::int64_t bin_ns() const noexcept { return bin_ns_; }
  [[nodiscard]] std::span<const Bin> bins() const noexcept { return std::span(bins_).first(used_); }

 private:
  static constexpr std::size_t most_bins = 512;

  void widen() noexcept;

  std::vector<Bin> bins_{most_bins};
  std::size_t used_ = 0;
  std::int64_t start_ns_ = 0;
  std::int64_t length_ns_ = 0;
  std::int64_t bin_ns_ = 1'000'000;
};

}  // namespace tau0
