#include "rtc/base/histogram.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

namespace tau0 {
namespace {

// Each octave has 2^fine_bits buckets; below that, each nanosecond has one.
constexpr unsigned fine_bits = 10;
constexpr unsigned top_bit = 40;  // 18 minutes. Anything longer shares the last bucket.
constexpr std::size_t bucket_count = std::size_t{top_bit - fine_bits + 1} << fine_bits;
constexpr double no_value = std::numeric_limits<double>::quiet_NaN();

std::size_t bucket_of(std::uint64_t ns) noexcept {
  const auto shift = static_cast<std::size_t>(std::bit_width(ns >> (fine_bits + 1)));
  return std::min((shift << fine_bits) + (ns >> shift), bucket_count - 1);
}

std::uint64_t top_of(std::size_t bucket) noexcept {
  if (bucket == bucket_count - 1) return UINT64_MAX;
  const std::size_t shift = std::max<std::size_t>(bucket >> fine_bits, 1) - 1;
  return ((bucket - (shift << fine_bits) + 1) << shift) - 1;
}

double to_us(std::uint64_t ns) noexcept {
  return static_cast<double>(ns) / 1000;
}

}  // namespace

std::uint64_t nearest_rank(double percentile, std::uint64_t total) noexcept {
  // 99.9 is no binary fraction: without the allowance, 99.9% of 1,000 would round up to all 1,000.
  const double exact = percentile * static_cast<double>(total) / 100;
  return std::max<std::uint64_t>(1, static_cast<std::uint64_t>(std::ceil(exact * (1 - 1e-14))));
}

Histogram::Histogram() : buckets_(bucket_count) {}

void Histogram::add(std::int64_t duration_ns) noexcept {
  const auto ns = static_cast<std::uint64_t>(std::max<std::int64_t>(duration_ns, 0));
  ++buckets_[bucket_of(ns)];
  min_ns_ = std::min(min_ns_, ns);
  max_ns_ = std::max(max_ns_, ns);
  const double deviation = static_cast<double>(ns) - mean_ns_;  // Welford's update.
  mean_ns_ += deviation / static_cast<double>(++count_);
  squared_deviations_ += deviation * (static_cast<double>(ns) - mean_ns_);
}

double Histogram::min_us() const noexcept {
  return count_ == 0 ? no_value : to_us(min_ns_);
}

double Histogram::max_us() const noexcept {
  return count_ == 0 ? no_value : to_us(max_ns_);
}

double Histogram::standard_deviation_us() const noexcept {
  return count_ == 0 ? no_value : std::sqrt(squared_deviations_ / static_cast<double>(count_)) / 1000;
}

double Histogram::percentile_us(double percentile, std::uint64_t infinite) const noexcept {
  if (count_ + infinite == 0) return no_value;
  const std::uint64_t rank = nearest_rank(percentile, count_ + infinite);
  std::uint64_t below = 0;
  for (std::size_t bucket = 0; bucket < buckets_.size(); ++bucket) {
    below += buckets_[bucket];
    if (below >= rank) return to_us(std::min(top_of(bucket), max_ns_));
  }
  return std::numeric_limits<double>::infinity();
}

std::vector<std::pair<double, std::uint64_t>> Histogram::buckets_us() const {
  std::vector<std::pair<double, std::uint64_t>> used;
  for (std::size_t bucket = 0; bucket < buckets_.size(); ++bucket) {
    if (buckets_[bucket] > 0) used.emplace_back(to_us(std::min(top_of(bucket), max_ns_)), buckets_[bucket]);
  }
  return used;
}

}  // namespace tau0
