// Fits frozen-flow layers to the curvatures' covariance maps at time lags.
#pragma once

#include "rtc/tools/analysis/slope_model.hpp"

namespace tau0::analysis {

struct WindLayer {
  Xy velocity_m_s;
  double variance = 0;
};

double total_variance(std::span<const WindLayer> layers);

class WindFit {
 public:
  /// Where and when a value was taken.
  struct Sample {
    Point offset;
    double lenslets_per_m_s = 0;  ///< How far a wind of 1 m/s moves a layer in its lag.
  };
  static constexpr double fastest_m_s = 80;

  WindFit(std::vector<Sample> samples, std::vector<double> weights);

  /// Adds one layer at a time, for as long as the next is significant. The strongest is first.
  [[nodiscard]] std::vector<WindLayer> search(std::span<const double> values) const;
  /// The best fit near these layers, in their order.
  [[nodiscard]] std::vector<WindLayer> refine(std::span<const double> values, std::vector<WindLayer> layers) const;
  /// The share of the values' weighted squares that the layers leave.
  [[nodiscard]] double misfit(std::span<const double> values, std::span<const WindLayer> layers) const;

 private:
  [[nodiscard]] std::vector<double> shape_of(Xy velocity_m_s) const;
  [[nodiscard]] std::vector<double> residuals_of(std::span<const double> values,
                                                 std::span<const WindLayer> layers) const;
  /// The best layer of this velocity, and the weighted squares that it explains.
  [[nodiscard]] std::pair<WindLayer, double> match(std::span<const double> values, Xy velocity_m_s) const;
  [[nodiscard]] WindLayer pattern_search(std::span<const double> values, Xy start_m_s) const;

  CurvatureModel model_;
  std::vector<Sample> samples_;
  std::vector<double> weights_;
  double step_m_s_;  ///< It moves the longest lag's peak by half a lenslet.
};

}  // namespace tau0::analysis
