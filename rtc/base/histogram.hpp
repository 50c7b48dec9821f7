// Durations in constant memory: exact minimum and maximum, and percentiles rounded up by at most 0.1%.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

namespace tau0 {

class Histogram {
 public:
  Histogram();

  /// Real-time. A negative duration counts as zero.
  void add(std::int64_t duration_ns) noexcept;

  [[nodiscard]] std::uint64_t count() const noexcept { return count_; }
  // Each of these is NaN without any sample.
  [[nodiscard]] double min_us() const noexcept;
  [[nodiscard]] double max_us() const noexcept;
  [[nodiscard]] double standard_deviation_us() const noexcept;
  /// By nearest rank, among the samples and `infinite` more that never finished.
  [[nodiscard]] double percentile_us(double percentile, std::uint64_t infinite = 0) const noexcept;
  /// Each bucket that has a sample, in order: the longest duration that it stands for, and its count.
  [[nodiscard]] std::vector<std::pair<double, std::uint64_t>> buckets_us() const;

 private:
  std::vector<std::uint64_t> buckets_;
  std::uint64_t count_ = 0;
  std::uint64_t min_ns_ = UINT64_MAX;
  std::uint64_t max_ns_ = 0;
  double mean_ns_ = 0;
  double squared_deviations_ = 0;
};

/// How many of `total` must lie at or below a percentile.
std::uint64_t nearest_rank(double percentile, std::uint64_t total) noexcept;

}  // namespace tau0
