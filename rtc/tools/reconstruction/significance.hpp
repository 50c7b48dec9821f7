// Tests whether values could be normal noise of variance 1.
#pragma once

#include <cmath>
#include <span>

namespace tau0::reconstruction {

/// A statistic that is so many standard deviations from what noise gives is signal.
constexpr float significant_sigmas = 5;

/// Sums for the least-squares factor between two series.
struct Regression {
  double mixed = 0;
  double power = 0;

  void add(double value, double regressor) {
    mixed += value * regressor;
    power += regressor * regressor;
  }
  /// For a mean, of values that are 0 where they are missing.
  void add_unless_zero(double value) { add(value, value == 0 ? 0 : 1); }
  [[nodiscard]] double factor() const { return power > 0 ? mixed / power : 0; }
  /// The factor in units of its standard error.
  [[nodiscard]] float sigmas() const { return static_cast<float>(factor() * std::sqrt(power)); }
};

/// Whether a sum of so many squares could be this large.
bool is_chi_squared(double sum, double count);

/// The sum of their squared `sigmas`.
double power_of(std::span<const Regression> fits);
/// Whether noise of this variance could give these factors.
bool are_noise(std::span<const Regression> fits, double variance);

/// Whether a series could be noise in which neighbours have at most this correlation. Weak, broad signal shows in the
/// products of neighbours, and in the means of runs of them. Zeros count as missing.
bool is_white(std::span<const float> series, double correlation);

}  // namespace tau0::reconstruction
