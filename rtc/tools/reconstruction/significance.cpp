#include "rtc/tools/reconstruction/significance.hpp"

#include <algorithm>
#include <vector>

namespace tau0::reconstruction {

// By Wilson and Hilferty, the cube root is close to normal.
bool is_chi_squared(double sum, double count) {
  if (count == 0) return true;
  const double variance = 2 / (9 * count);
  return std::cbrt(sum / count) < 1 - variance + significant_sigmas * std::sqrt(variance);
}

double power_of(std::span<const Regression> fits) {
  double power = 0;
  for (const Regression& fit : fits) power += fit.factor() * fit.mixed;
  return power;
}

bool are_noise(std::span<const Regression> fits, double variance) {
  const auto count = std::ranges::count_if(fits, [](const Regression& fit) { return fit.power > 0; });
  return is_chi_squared(power_of(fits) / variance, static_cast<double>(count));
}

bool is_white(std::span<const float> series, double correlation) {
  constexpr std::size_t shortest_run = 8;
  Regression next;
  for (std::size_t i = 1; i < series.size(); ++i) next.add(series[i] - correlation * series[i - 1], series[i - 1]);
  if (next.sigmas() > significant_sigmas) return false;
  for (std::size_t runs = 1; runs * shortest_run <= series.size(); runs *= 2) {
    std::vector<Regression> means(runs);
    for (std::size_t i = 0; i < series.size(); ++i) means[i * runs / series.size()].add_unless_zero(series[i]);
    if (!are_noise(means, 1 + 2 * correlation)) return false;
  }
  return true;
}

}  // namespace tau0::reconstruction
