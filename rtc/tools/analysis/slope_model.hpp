// What von Kármán turbulence does to slopes, each taken as the mean gradient over the lit part of its lenslet. Lengths
// are in lenslets. Covariances are in units of `slope_variance_unit`.
#pragma once

#include "rtc/tools/analysis/lenslets.hpp"
#include "rtc/tools/reconstruction/turbulence.hpp"

namespace tau0::analysis {

/// λ²·r0^(−5/3)·side^(−1/3) at 500 nm, in rad², for an r0 of 1 m.
double slope_variance_unit(double side_m);

/// It holds for lenslets up to `reach` apart.
reconstruction::VonKarman lenslet_turbulence(double outer_scale, double reach);

/// Of the x slopes of two whole lenslets.
double slope_covariance(const reconstruction::VonKarman& model, double along, double across);

/// The covariances of nearby windows of one sensor, with the pupil's edge in them.
class WindowModel {
 public:
  static constexpr int reach = 4;  ///< Along each axis.

  explicit WindowModel(const Lenslets& lenslets);

  /// The slopes count within the sensor: all x, and then all y.
  [[nodiscard]] double covariance(std::size_t first, std::size_t second) const;

 private:
  struct Tap {
    int x;
    int y;
    double weight;
  };

  [[nodiscard]] std::vector<Tap> taps_of(std::size_t slope) const;

  const Lenslets& lenslets_;
  std::vector<double> structure_;
  std::vector<std::vector<Tap>> taps_;
  mutable std::vector<double> known_;  ///< By the first slope, the second's axis and its offset; NaN until asked for.
};

/// The covariance of two curvatures, each from 2×2 whole lenslets, over that of one with itself.
class CurvatureModel {
 public:
  static constexpr int reach = 5;  ///< Beyond, it counts as 0.

  CurvatureModel();
  [[nodiscard]] double correlation(double x, double y) const noexcept;

 private:
  std::vector<double> table_;
};

}  // namespace tau0::analysis
