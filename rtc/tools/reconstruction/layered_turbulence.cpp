#include "rtc/tools/reconstruction/layered_turbulence.hpp"

#include "rtc/base/ranges.hpp"

namespace tau0::reconstruction {
namespace {

/// The covariance of the paths at one point of a sensor's beam and at many of another beam, layer by layer.
class PathCovariance {
 public:
  PathCovariance(const VonKarman& model, std::span<const TurbulentLayer> layers, const Beam& beam, const Star& sensor)
      : model_(&model),
        layers_(layers),
        sensor_(sensor),
        x_(layers.size(), beam.points_m.size()),
        y_(layers.size(), beam.points_m.size()) {
    for (std::size_t layer = 0; layer < layers.size(); ++layer) {
      for (std::size_t point = 0; point < x_.columns; ++point) {
        const Xy there_m = beam.star.crossing(beam.points_m[point], layers[layer].altitude_m);
        x_(layer, point) = there_m.x;
        y_(layer, point) = there_m.y;
      }
    }
  }

  /// For the beam's points from `first` on.
  void fill(Xy point_m, std::size_t first, std::span<double> values) const {
    std::ranges::fill(values, 0);
    for (std::size_t layer = 0; layer < layers_.size(); ++layer) {
      model_->add_structure(sensor_.crossing(point_m, layers_[layer].altitude_m), &x_.row(layer)[first],
                            &y_.row(layer)[first], -0.5 * layers_[layer].share, values);
    }
  }

 private:
  const VonKarman* model_;
  std::span<const TurbulentLayer> layers_;
  Star sensor_;
  algebra::Dense x_;
  algebra::Dense y_;
};

/// The same for two beams with one cone and one lattice. In every layer two points' separation then follows from their
/// offset on the lattice: the covariance is Toeplitz, and one table holds the sum over the layers.
class OffsetTable {
 public:
  OffsetTable(const VonKarman& model, std::span<const TurbulentLayer> layers, const Beam& beam, const Beam& sensor)
      : step_m_(beam.lattice_m), high_m_(bounds(sensor.points_m).second) {
    const auto [low_m, high_m] = bounds(beam.points_m);
    const Xy sensor_low_m = bounds(sensor.points_m).first;
    width_ = steps(high_m.x - low_m.x) + steps(high_m_.x - sensor_low_m.x) + 1;
    const std::size_t height = steps(high_m.y - low_m.y) + steps(high_m_.y - sensor_low_m.y) + 1;
    Beam offsets{beam.star};
    for (std::size_t y = 0; y < height; ++y) {
      for (std::size_t x = 0; x < width_; ++x)
        offsets.points_m.push_back(
            {low_m.x + static_cast<double>(x) * step_m_, low_m.y + static_cast<double>(y) * step_m_});
    }
    table_.resize(offsets.points_m.size());
    PathCovariance(model, layers, offsets, sensor.star).fill(high_m_, 0, table_);
    for (const Xy& point_m : beam.points_m) indices_.push_back(index_of(low_m, point_m));
  }

  void fill(Xy point_m, std::size_t first, std::span<double> values) const {
    const double* const from = &table_[index_of(point_m, high_m_)];
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = from[indices_[first + i]];
  }

 private:
  static std::pair<Xy, Xy> bounds(std::span<const Xy> points) {
    const auto [left, right] = std::ranges::minmax(points, {}, &Xy::x);
    const auto [low, high] = std::ranges::minmax(points, {}, &Xy::y);
    return {{left.x, low.y}, {right.x, high.y}};
  }
  [[nodiscard]] std::size_t steps(double length_m) const {
    return static_cast<std::size_t>(std::lround(length_m / step_m_));
  }
  [[nodiscard]] std::size_t index_of(Xy from_m, Xy to_m) const {
    return steps(to_m.y - from_m.y) * width_ + steps(to_m.x - from_m.x);
  }

  double step_m_;
  Xy high_m_;  ///< Of the sensor's points.
  std::size_t width_ = 0;
  std::vector<double> table_;
  std::vector<std::size_t> indices_;
};

/// `users` has a row for each of the sensor's points, with its weights in the slopes.
template <class Covariance>
void fill_by_points(algebra::Dense& result, const Covariance& covariance, std::span<const Xy> sensor_points_m,
                    const algebra::Sparse& users) {
  constexpr std::size_t strip = 256;  // Of the beam's points, whose sums stay in the cache.
  std::vector<double> values;
  for (std::size_t first = 0; first < result.rows; first += strip) {
    values.resize(std::min(strip, result.rows - first));
    algebra::Dense sums(result.columns, values.size());
    for (std::size_t point = 0; point < sensor_points_m.size(); ++point) {
      covariance.fill(sensor_points_m[point], first, values);
      for (const auto [slope, weight] : users.row(point)) algebra::add_scaled(sums.row(slope), values, weight);
    }
    std::ranges::copy(algebra::transpose(sums).values, result.row(first).begin());
  }
}

}  // namespace

TurbulenceProfile::TurbulenceProfile(const Optics& optics)
    : layers(optics.atmosphere.layers), outer_scale_m(optics.atmosphere.outer_scale_m), r0_m(optics.atmosphere.r0_m) {
  double widest_arcsec = 0;
  std::vector<Xy> directions = optics.science.directions_arcsec;
  for (const SensorOptics& sensor : optics.sensors) directions.push_back(sensor.star.direction_arcsec);
  for (const auto [x, y] : directions) widest_arcsec = std::max(widest_arcsec, std::hypot(x, y));
  const double top_m = std::ranges::max(layers, {}, &TurbulentLayer::altitude_m).altitude_m;
  farthest_m = 2 * (optics.telescope.diameter_m + top_m * widest_arcsec * radians_per_arcsec);
  constexpr double most_steps = 1e6;
  steps_per_m = std::min(200 / finest_pitch_m(optics), most_steps / farthest_m);
}

LayeredTurbulence::LayeredTurbulence(const TurbulenceProfile& profile)
    : layers_(profile.layers),
      model_(profile.outer_scale_m, profile.r0_m, r0_wavelength_m, profile.steps_per_m,
             static_cast<std::size_t>(profile.farthest_m * profile.steps_per_m) + 2) {}

algebra::Dense LayeredTurbulence::covariance(const Beam& beam, const Beam& sensor, const algebra::Sparse& taps,
                                             std::size_t first, std::size_t count) const {
  algebra::Dense result(beam.points_m.size(), count);
  if (result.empty()) return result;
  algebra::Sparse users = taps.transpose(first, count, sensor.points_m.size());
  Beam used{sensor.star};
  for (std::size_t point = 0; point < users.rows(); ++point) {
    if (!users.row(point).empty()) used.points_m.push_back(sensor.points_m[point]);
  }
  users.starts.erase(std::unique(users.starts.begin(), users.starts.end()), users.starts.end());
  if (beam.lattice_m > 0 && beam.lattice_m == sensor.lattice_m && beam.star.altitude_m == sensor.star.altitude_m) {
    fill_by_points(result, OffsetTable(model_, layers_, beam, used), used.points_m, users);
  } else {
    fill_by_points(result, PathCovariance(model_, layers_, beam, sensor.star), used.points_m, users);
  }
  return result;
}

double LayeredTurbulence::variance_m2(std::span<const Xy> points_m) const {
  const std::vector<double> x = mapped(points_m, &Xy::x);
  const std::vector<double> y = mapped(points_m, &Xy::y);
  std::vector<double> sums(points_m.size());
  for (const Xy& point_m : points_m) model_.add_structure(point_m, x.data(), y.data(), 1, sums);
  return std::reduce(sums.begin(), sums.end()) / (2 * std::pow(points_m.size(), 2));
}

}  // namespace tau0::reconstruction
