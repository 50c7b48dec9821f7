// Fits r0 and the outer scale to differential image motion: the variance of the difference of two subapertures' slopes,
// binned by their separation. Vibrations and tracking errors cancel in it.
#pragma once

#include "rtc/tools/analysis/sensor_covariance.hpp"

namespace tau0::analysis {

/// For each of the sensor's separations, in the covariances' unit. `scales` multiplies each subaperture's slopes, and
/// is 0 for one that is left out. A separation without pairs gets NaN.
std::vector<double> pair_variances(const SensorCovariance& sensor, std::span<const double> covariances,
                                   std::span<const double> scales);

/// Generalised least squares, with the covariance that the bins have under turbulence. Neighbouring bins share their
/// large eddies, of which a run has few, so r0 rests on the small ones. A constant is fitted too. It absorbs errors
/// that are independent between subapertures, such as that of a centroid which is not quite a mean gradient.
class PairFit {
 public:
  struct Result {
    double r0_m = 0;  ///< NaN if the variances are not positive.
    double outer_scale_m = 0;
    std::vector<double> variances;
    double misfit = 0;          ///< The relative rms residual at short separations.
    double constant_share = 0;  ///< Of the turbulence's variance at the first separation.
  };

  /// The outer scales that are tried, in diameters.
  static constexpr double least_outer_scale = 0.25;
  static constexpr double most_outer_scale = 64;

  /// `sample` tells which separations have no pairs. `constant_share` is what to expect, if that is known.
  PairFit(const Lenslets& lenslets, std::span<const Point> separations, std::span<const double> sample,
          std::optional<double> constant_share);

  /// The variances are in rad².
  [[nodiscard]] Result fit(std::span<const double> variances) const;

 private:
  [[nodiscard]] std::vector<double> model_at(double step) const;

  double side_m_;
  double diameter_m_;
  std::vector<Point> separations_;
  std::vector<std::vector<double>> models_;  ///< For outer scales on a logarithmic grid.
  algebra::Dense weights_;                   ///< Separations × separations.
  std::vector<double> to_constant_;
};

}  // namespace tau0::analysis
