// Order statistics of a benchmark's samples.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "rtc/base/histogram.hpp"

namespace tau0::bench {

/// By nearest rank. NaN if there are no values, or one is NaN.
inline double percentile_of(std::vector<double> values, double percentile) {
  if (values.empty() || std::ranges::any_of(values, [](double value) { return std::isnan(value); })) return NAN;
  const auto chosen = values.begin() + static_cast<std::ptrdiff_t>(nearest_rank(percentile, values.size()) - 1);
  std::nth_element(values.begin(), chosen, values.end());
  return *chosen;
}

inline double median_of(const std::vector<double>& values) {
  return percentile_of(values, 50);
}

/// Of the rounds' ratios.
struct Ratio {
  double median = NAN;
  double lower_quartile = NAN;
  double upper_quartile = NAN;

  static Ratio of(std::vector<double> above, const std::vector<double>& below) {
    for (std::size_t round = 0; round < above.size(); ++round) above[round] /= below.at(round);
    return {median_of(above), percentile_of(above, 25), percentile_of(above, 75)};
  }
};

/// In µs. A percentile is NaN unless some sample lies beyond it.
struct Spread {
  double p50 = NAN;
  double p99 = NAN;
  double p99_9 = NAN;
  double max = NAN;
  std::size_t samples = 0;

  static Spread of(const std::vector<double>& times) {
    return {median_of(times), times.size() >= 100 ? percentile_of(times, 99) : NAN,
            times.size() >= 1000 ? percentile_of(times, 99.9) : NAN, percentile_of(times, 100), times.size()};
  }
};

}  // namespace tau0::bench
