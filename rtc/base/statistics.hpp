// Order statistics of a sample. They copy it, so they are not for a real-time thread.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

namespace tau0 {

/// Which neighbour stands for a quantile that falls between two values.
enum class Rounding : std::uint8_t { nearest, down };

/// The value that lies this share of the way through the sorted sample; 0 if it is empty.
template <class T>
T quantile(std::vector<T> values, double share, Rounding rounding = Rounding::nearest) {
  if (values.empty()) return 0;
  const double place = share * static_cast<double>(values.size() - 1);
  const auto chosen = values.begin() + std::lround(rounding == Rounding::down ? std::floor(place) : place);
  std::nth_element(values.begin(), chosen, values.end());
  return *chosen;
}

/// Of an even number of values, the upper of the middle two.
template <class T>
T median(std::vector<T> values) {
  return quantile(std::move(values), 0.5);
}

}  // namespace tau0
