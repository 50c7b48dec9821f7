// Sums over vectors of slopes, which the steps of a calibration share.
#pragma once

#include <algorithm>
#include <iterator>
#include <span>
#include <vector>

#include "rtc/base/statistics.hpp"

namespace tau0::calibration {

inline double dot(std::span<const float> a, std::span<const float> b) noexcept {
  double sum = 0;
  for (std::size_t i = 0; i < a.size(); ++i) sum += static_cast<double>(a[i]) * b[i];
  return sum;
}

inline void add_scaled(std::span<float> sum, std::span<const float> values, double factor) noexcept {
  for (std::size_t i = 0; i < sum.size(); ++i) sum[i] += static_cast<float>(factor) * values[i];
}

/// Every step rounds its quantiles this way.
template <class T>
T lower_quantile(std::vector<T> values, double share) {
  return quantile(std::move(values), share, Rounding::down);
}

/// Two measurements of the same thing. Their noise is independent, so it drops out of their product.
struct MeasurementPair {
  std::vector<float> first;
  std::vector<float> second;

  /// `count` values of each row of `length`, starting at `from`.
  [[nodiscard]] MeasurementPair part(std::size_t length, std::size_t from, std::size_t count) const {
    MeasurementPair part;
    for (std::size_t at = from; at < first.size(); at += length) {
      std::ranges::copy(std::span(first).subspan(at, count), std::back_inserter(part.first));
      std::ranges::copy(std::span(second).subspan(at, count), std::back_inserter(part.second));
    }
    return part;
  }
  /// The sum of squares that one of them would have without noise.
  [[nodiscard]] double signal() const noexcept { return dot(first, second); }
  /// What the noise adds to that.
  [[nodiscard]] double noise() const noexcept {
    return std::max(0.0, (dot(first, first) + dot(second, second)) / 2 - signal());
  }
};

}  // namespace tau0::calibration
