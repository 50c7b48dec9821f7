// The layers of frozen flow that explain the curvatures' covariance at time lags.
#pragma once

#include "rtc/tools/analysis/slope_model.hpp"

namespace tau0::analysis {

struct Flow {
  Xy velocity_m_s;
  double variance = 0;
};

double total_variance(std::span<const Flow> flows);

class WindFit {
 public:
  /// Where and when a value was taken.
  struct Sample {
    Point offset;
    double lenslets_per_m_s = 0;  ///< How far a wind moves the air in its lag.
  };
  static constexpr double fastest_m_s = 80;

  WindFit(std::vector<Sample> samples, std::vector<double> weights);

  /// Adds one flow at a time, for as long as the next has a share that counts. The strongest is first.
  [[nodiscard]] std::vector<Flow> search(std::span<const double> values) const;
  /// The best near these, in their order.
  [[nodiscard]] std::vector<Flow> refine(std::span<const double> values, std::vector<Flow> flows) const;
  /// The share of the values' weighted squares that the flows leave.
  [[nodiscard]] double misfit(std::span<const double> values, std::span<const Flow> flows) const;

 private:
  [[nodiscard]] std::vector<double> shape_of(Xy velocity_m_s) const;
  [[nodiscard]] std::vector<double> left_by(std::span<const double> values, std::span<const Flow> flows) const;
  /// The best flow of this velocity, and the weighted squares that it explains.
  [[nodiscard]] std::pair<Flow, double> match(std::span<const double> values, Xy velocity_m_s) const;
  [[nodiscard]] Flow climb(std::span<const double> values, Xy start_m_s) const;

  CurvatureModel model_;
  std::vector<Sample> samples_;
  std::vector<double> weights_;
  double step_m_s_;  ///< It moves the longest lag's peak by half a lenslet.
};

}  // namespace tau0::analysis
