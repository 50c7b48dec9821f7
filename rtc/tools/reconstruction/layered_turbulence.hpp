// The covariances of the optical path through von Kármán layers, between the beams of any two stars.
#pragma once

#include "rtc/tools/reconstruction/optical_model.hpp"

namespace tau0::reconstruction {

/// All that the covariances follow from.
struct TurbulenceProfile {
  TurbulenceProfile() = default;
  explicit TurbulenceProfile(const Optics& optics);

  std::vector<TurbulentLayer> layers;
  double outer_scale_m = 0;
  double r0_m = 0;
  double farthest_m = 0;   ///< That two beams lie apart in any layer.
  double steps_per_m = 0;  ///< Of the structure function's table.
};

/// Piston is left out of the covariances, so they hold for differences of path only.
class LayeredTurbulence {
 public:
  explicit LayeredTurbulence(const TurbulenceProfile& profile);
  explicit LayeredTurbulence(const Optics& optics) : LayeredTurbulence(TurbulenceProfile(optics)) {}

  /// Points × count: of the paths at a beam's points with `count` slopes from `first` on, which `taps` takes from the
  /// sensor's points. It is quickest for a few dozen neighbours, and for beams of one cone and one lattice.
  [[nodiscard]] algebra::Dense covariance(const Beam& beam, const Beam& sensor, const algebra::Sparse& taps,
                                          std::size_t first, std::size_t count) const;
  /// With all of a small sensor's slopes.
  [[nodiscard]] algebra::Dense covariance(const Beam& beam, const SensorModel& sensor) const {
    return covariance(beam, sensor.beam(), sensor.taps(), 0, sensor.slope_count());
  }
  /// Over these points of an NGS's beam, about their mean.
  [[nodiscard]] double variance_m2(std::span<const Xy> points_m) const;

 private:
  std::vector<TurbulentLayer> layers_;
  VonKarman model_;  ///< In metres.
};

}  // namespace tau0::reconstruction
