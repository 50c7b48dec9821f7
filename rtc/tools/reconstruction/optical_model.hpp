// The geometric model behind tomography: how WFSs see the DMs and the turbulence along their guide stars' beams. All is
// optical path in metres, sampled at points of the pupil.
#pragma once

#include "rtc/tools/reconstruction/basis.hpp"
#include "rtc/tools/reconstruction/turbulence.hpp"

namespace tau0::reconstruction {

/// Points of the pupil, as one star lights them.
struct Beam {
  Star star;
  std::vector<Xy> points_m;
};

/// A Shack-Hartmann WFS whose slope is the mean gradient over the lit part of a subaperture, in pixels.
class SensorModel {
 public:
  /// Its valid subapertures span the pupil.
  SensorModel(const Sensor& sensor, const SensorOptics& sensor_optics, const Optics& optics);

  [[nodiscard]] const Beam& beam() const noexcept { return beam_; }
  [[nodiscard]] std::size_t slope_count() const noexcept { return 2 * subapertures_.size(); }
  /// Takes wavefronts, points × N, to slopes × N.
  [[nodiscard]] algebra::Dense measure(const algebra::Dense& paths) const;
  /// Likewise for one wavefront.
  void measure(std::span<const double> path, std::span<double> slopes) const;
  /// Of a CoG, from photon and read noise, in pixels².
  [[nodiscard]] double noise_variance(std::size_t slope) const {
    return subapertures_[slope % subapertures_.size()].noise_px2;
  }

 private:
  struct Tap {
    std::size_t point = 0;
    Xy weight;
  };
  struct Subaperture {
    std::vector<Tap> taps;
    double noise_px2 = 0;
  };

  Beam beam_;
  std::vector<Subaperture> subapertures_;
};

/// Von Kármán layers. Piston is left out of the covariances, so they hold for differences of path only.
class LayeredTurbulence {
 public:
  explicit LayeredTurbulence(const Optics& optics);

  /// Of the paths at a beam's points with a sensor's slopes.
  [[nodiscard]] algebra::Dense covariance(const Beam& beam, const SensorModel& sensor) const;
  /// Over these points of an NGS's beam, about their mean.
  [[nodiscard]] double variance_m2(std::span<const Xy> points_m) const;

 private:
  std::vector<TurbulentLayer> layers_;
  VonKarman model_;  ///< In metres.
};

/// The lit cells of a square grid across the pupil.
struct PupilSamples {
  PupilSamples(const TelescopeOptics& telescope, std::size_t cells_across);

  std::size_t side;
  std::vector<std::size_t> cells;  ///< Row-major indices.
  std::vector<Xy> points_m;        ///< Their centres.
};

/// Nothing without a deformable mirror.
std::optional<double> finest_dm_pitch_m(const Optics& optics);

/// Evenly spread over the pupil, and close enough to show all that the mirrors can make.
std::vector<Xy> pupil_points(const Optics& optics);

/// The share of a square in which `is_lit` holds, from `samples` × `samples` points.
template <class IsLit>
double sampled_share(Xy corner, double side, int samples, IsLit is_lit) {
  int lit = 0;
  for (int y = 0; y < samples; ++y) {
    for (int x = 0; x < samples; ++x) {
      if (is_lit(Xy{corner.x + (x + 0.5) * side / samples, corner.y + (y + 0.5) * side / samples})) ++lit;
    }
  }
  return static_cast<double>(lit) / (samples * samples);
}

/// The influence functions: points × actuators, for a command of 1. The columns of a tip-tilt mirror are zero.
algebra::Dense influences(const Beam& beam, const Optics& optics);

/// In metres. A tip-tilt mirror's two actuators lie side by side.
std::vector<ActuatorPosition> actuator_positions(const Optics& optics);

}  // namespace tau0::reconstruction
