// The geometric model behind tomography: how WFSs see the mirrors along their guide stars' beams. All is
// optical path in metres, sampled at points of the pupil.
#pragma once

#include "rtc/base/algebra/sparse.hpp"
#include "rtc/tools/reconstruction/basis.hpp"
#include "rtc/tools/reconstruction/turbulence.hpp"

namespace tau0::reconstruction {

/// Points of the pupil, as one star lights them.
struct Beam {
  Star star;
  std::vector<Xy> points_m;
  double lattice_m = 0;  ///< The step of a square lattice that they all lie on, or 0.
};

/// The covariance of a subaperture's two slopes.
struct SlopeCovariance {
  double xx = 0;
  double yy = 0;
  double xy = 0;
};

/// A Shack-Hartmann WFS whose slope is the mean gradient over the lit part of a subaperture, in pixels.
class SensorModel {
 public:
  /// Its valid subapertures span the pupil. A sensor of another type has no model, and gets no slopes.
  SensorModel(const Sensor& sensor, const SensorOptics& sensor_optics, const Optics& optics);

  [[nodiscard]] const Beam& beam() const noexcept { return beam_; }
  [[nodiscard]] std::size_t slope_count() const noexcept { return taps_.rows(); }
  /// Slopes × the beam's points.
  [[nodiscard]] const algebra::Sparse& taps() const noexcept { return taps_; }
  /// A subaperture's column and row.
  [[nodiscard]] Point place(std::size_t subaperture) const { return subapertures_[subaperture].place; }
  /// Takes wavefronts, points × N, to slopes × N.
  [[nodiscard]] algebra::Dense measure(const algebra::Dense& paths) const;
  /// Likewise for one wavefront.
  void measure(std::span<const double> path, std::span<double> slopes) const;
  /// 3 × slopes: tip, tilt and focus, as the slopes of the paths x, y and x² + y².
  [[nodiscard]] algebra::Dense low_orders() const;
  /// Of a CoG or a matched filter, from photon and read noise, in pixels². It is larger along an elongated spot.
  /// `across_px` replaces the rms across the spot.
  [[nodiscard]] SlopeCovariance noise(std::size_t subaperture, std::optional<double> across_px = {}) const;

 private:
  struct Subaperture {
    Point place;
    double noise_px2 = 0;  ///< Across the spot.
    double per_spot = 0;   ///< What a pixel² more of the spot's own variance adds to that.
    Xy elongation_px;      ///< As an rms.
  };

  Beam beam_;
  algebra::Sparse taps_;
  std::vector<Subaperture> subapertures_;
  double spot_px2_ = 0;  ///< The variance of a round spot along one axis.
};

/// A row at a time, what the model expects of a sensor's part of the interaction matrix.
class ModelResponse {
 public:
  ModelResponse(const SensorModel& model, std::size_t sensor, const Optics& optics);
  /// To a command of 1 on each actuator of all mirrors. It is valid until the next call.
  std::span<const double> of_slope(std::size_t slope);

 private:
  const SensorModel* model_;
  algebra::Sparse paths_;
  std::vector<double> row_;
};

/// The model's interaction matrix, slopes × actuators. Throws InputError unless all sensors are Shack-Hartmanns.
std::vector<float> model_interaction(const System& system, const Optics& optics);

/// Throws InputError unless it is a Shack-Hartmann.
void require_model(const Sensor& sensor);

/// The scale that the model's samples resolve.
double finest_pitch_m(const Optics& optics);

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

/// A DM's actuator, with a Gaussian influence function.
struct Influence {
  Xy position_m;
  double altitude_m = 0;
  double pitch_m = 1;
  double coupling = 0.3;
  double unit_m = 0;
};

/// For each actuator of all mirrors. Only a DM's has a unit.
std::vector<Influence> actuator_influences(const Optics& optics);
/// Points × actuators, for a command of 1, and down to 10⁻⁸ of its peak.
algebra::Sparse sparse_influences(const Beam& beam, std::span<const Influence> actuators);
/// The same with its zeros, for all mirrors. Only a DM's columns have values.
algebra::Dense influences(const Beam& beam, const Optics& optics);

/// In metres. A tip-tilt mirror's two actuators lie side by side.
std::vector<ActuatorPosition> actuator_positions(const Optics& optics);

}  // namespace tau0::reconstruction
