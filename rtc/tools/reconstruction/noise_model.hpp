// Splits an interaction matrix into patterns that its columns share and a residual, and estimates each entry's noise.
#pragma once

#include "rtc/tools/reconstruction/interaction_stats.hpp"
#include "rtc/tools/reconstruction/significance.hpp"

namespace tau0::reconstruction {

/// Neighbouring slopes share some of a sensor's non-linear error.
constexpr double slope_correlation = 0.15;

/// One value for each entry of the live columns and usable slopes, column by column.
template <class T>
using Entries = std::vector<T>;

/// Those in the rings beyond this radius.
struct FarEntries {
  std::span<const std::uint8_t> rings;
  int radius = 0;
};

/// Indices count among the live columns and the usable slopes. An entry's noise is its slope's times its column's.
class NoiseModel {
 public:
  /// Takes the noise from medians, so most entries must be noise alone.
  NoiseModel(const Interaction& interaction, const InteractionStats& stats);

  [[nodiscard]] std::size_t slopes() const noexcept { return slope_noise_.size(); }
  [[nodiscard]] std::size_t columns() const noexcept { return column_noise_.size(); }
  [[nodiscard]] std::size_t index(std::size_t column, std::size_t slope) const noexcept {
    return column * slopes() + slope;
  }
  [[nodiscard]] float residual(std::size_t column, std::size_t slope) const noexcept {
    return residual_[index(column, slope)];
  }
  [[nodiscard]] float noise(std::size_t column, std::size_t slope) const noexcept {
    return column_noise_[column] * slope_noise_[slope];
  }
  /// The residual in standard deviations of its noise.
  [[nodiscard]] float sigmas(std::size_t column, std::size_t slope) const noexcept {
    return residual(column, slope) / noise(column, slope);
  }
  [[nodiscard]] bool stands_out(std::size_t column, std::size_t slope) const noexcept {
    return std::abs(residual(column, slope)) > significant_sigmas * noise(column, slope);
  }
  [[nodiscard]] std::size_t patterns() const noexcept { return patterns_; }

  /// Fits the noise to the far entries, and takes each pattern that stands out of it out of the
  /// residual, such as a tilt that all actuators cause. False if there are too many.
  [[nodiscard]] bool fit(FarEntries far);

 private:
  void fit_noise(FarEntries far);
  void set_column_noise(std::span<const float> own);
  bool subtract_pattern(FarEntries far);

  Entries<float> residual_;
  std::vector<float> slope_noise_;
  std::vector<float> column_noise_;
  float rounding_;  ///< The least noise of a slope.
  std::size_t patterns_ = 0;
};

}  // namespace tau0::reconstruction
