// The little arithmetic that the steps share.
#pragma once

#include <algorithm>
#include <iterator>
#include <span>
#include <vector>

namespace tau0::calibration {

inline double dot(std::span<const float> a, std::span<const float> b) noexcept {
  double sum = 0;
  for (std::size_t i = 0; i < a.size(); ++i) sum += static_cast<double>(a[i]) * b[i];
  return sum;
}

inline void add_scaled(std::span<float> sum, std::span<const float> values, double factor) noexcept {
  for (std::size_t i = 0; i < sum.size(); ++i) sum[i] += static_cast<float>(factor) * values[i];
}

/// The value that this share of the others lie below; 0 if there are none.
template <class T>
T quantile(std::vector<T> values, double share) {
  if (values.empty()) return 0;
  const auto place = static_cast<std::ptrdiff_t>(share * static_cast<double>(values.size() - 1));
  std::nth_element(values.begin(), values.begin() + place, values.end());
  return values[static_cast<std::size_t>(place)];
}

/// Two measurements of the same thing. Their noise is independent, so it drops out of their product.
struct Twins {
  std::vector<float> first;
  std::vector<float> second;

  /// Of each row of so many values, only these.
  [[nodiscard]] Twins part(std::size_t length, std::size_t from, std::size_t count) const {
    Twins part;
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
