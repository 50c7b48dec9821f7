// Models the covariances of slopes under von Kármán turbulence. A slope is the mean gradient over the lit part of its
// lenslet. Lengths are in lenslets, and covariances in units of `slope_variance_unit`.
#pragma once

#include "rtc/tools/analysis/lenslets.hpp"
#include "rtc/tools/reconstruction/turbulence.hpp"

namespace tau0::analysis {

/// λ²·r0^(−5/3)·side^(−1/3) at 500 nm, in rad², for an r0 of 1 m.
double slope_variance_unit(double side_m);

/// For an r0 and a wavelength of 1. It holds for lenslets up to `reach` apart.
reconstruction::VonKarman lenslet_turbulence(double outer_scale, double reach);

/// Of the x slopes of two fully lit lenslets.
double slope_covariance(const reconstruction::VonKarman& model, double along, double across);

/// The covariances of nearby subapertures of one sensor, with the pupil's edge in them.
class SubapertureModel {
 public:
  static constexpr int reach = 4;  ///< Along each axis.

  explicit SubapertureModel(const Lenslets& lenslets);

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

/// The correlation of two curvatures, each from 2×2 fully lit lenslets.
class CurvatureModel {
 public:
  static constexpr int reach = 5;  ///< Beyond, it counts as 0.

  CurvatureModel();
  [[nodiscard]] double correlation(double x, double y) const noexcept;

 private:
  std::vector<double> table_;
};

}  // namespace tau0::analysis
