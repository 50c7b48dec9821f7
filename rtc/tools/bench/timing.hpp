// Takes a benchmark's times, and sums them up.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "rtc/base/clock.hpp"
#include "rtc/base/device_code.hpp"
#include "rtc/base/histogram.hpp"
#include "rtc/base/statistics.hpp"

namespace tau0::bench {

/// By nearest rank. NaN if there are no values, or one is NaN.
inline double percentile_of(const std::vector<double>& values, double percentile) {
  if (values.empty() || std::ranges::any_of(values, [](double value) { return std::isnan(value); })) return NAN;
  const auto last = static_cast<double>(std::max<std::size_t>(values.size() - 1, 1));
  return quantile(values, static_cast<double>(nearest_rank(percentile, values.size()) - 1) / last);
}

inline double median_of(const std::vector<double>& values) {
  return percentile_of(values, 50);
}

inline double us_since(std::int64_t start_ns) noexcept {
  return static_cast<double>(now_ns() - start_ns) / ns_per_us;
}

/// Of `calls` calls, after a quarter as many to warm up.
template <class Call>
double median_us(std::size_t calls, Call call) {
  std::vector<double> times;
  const auto warm_up = divide_up<std::size_t>(calls, 4);
  for (std::size_t i = 0; i < warm_up + calls; ++i) {
    const std::int64_t start_ns = now_ns();
    call(i);
    if (i >= warm_up) times.push_back(us_since(start_ns));
  }
  return median_of(times);
}

struct Samples {
  std::vector<double> all;
  std::vector<double> rounds;  ///< Each round's median.

  void add(const std::vector<double>& block) {
    all.insert(all.end(), block.begin(), block.end());
    rounds.push_back(median_of(block));
  }
};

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
