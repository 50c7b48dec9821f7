#include "rtc/tools/reconstruction/optical_model.hpp"

#include <map>

#include "rtc/base/statistics.hpp"

namespace tau0::reconstruction {
namespace {

/// The scale that the model's samples resolve.
double finest_pitch_m(const Optics& optics) {
  return std::min(optics.telescope.diameter_m / 4, finest_dm_pitch_m(optics).value_or(HUGE_VAL));
}

bool is_in_pupil(Xy point_m, const TelescopeOptics& telescope) {
  const double radius = 2 * std::hypot(point_m.x, point_m.y) / telescope.diameter_m;
  return radius <= 1 && radius >= telescope.obstruction;
}

struct SubapertureGrid {
  double side_m = 0;
  std::vector<Xy> corners_m;
};

SubapertureGrid subaperture_grid(const Sensor& sensor, double diameter_m) {
  const std::vector<Point>& subapertures = sensor.subapertures;
  std::vector<double> gaps(subapertures.size(), subapertures.size() == 1 ? 1 : HUGE_VAL);
  for (std::size_t i = 0; i < subapertures.size(); ++i) {
    for (std::size_t j = 0; j < subapertures.size(); ++j) {
      const double gap = std::hypot(subapertures[i].x - subapertures[j].x, subapertures[i].y - subapertures[j].y);
      if (i != j) gaps[i] = std::min(gaps[i], gap);
    }
  }
  const auto [left, right] = std::ranges::minmax(subapertures, {}, &Point::x);
  const auto [low, high] = std::ranges::minmax(subapertures, {}, &Point::y);
  const double extent = std::max(right.x - left.x, high.y - low.y);
  const double steps = std::round(extent / std::max(median(gaps), 1.0));
  SubapertureGrid found{diameter_m / (steps + 1)};
  const double pixel_m = extent == 0 ? 0 : found.side_m * steps / extent;
  for (const Point& subaperture : subapertures) {
    found.corners_m.push_back({(subaperture.x - (left.x + right.x) / 2.0) * pixel_m - found.side_m / 2,
                               (subaperture.y - (low.y + high.y) / 2.0) * pixel_m - found.side_m / 2});
  }
  return found;
}

double centroid_variance_px2(const Sensor& sensor, const SensorOptics& sensor_optics, const Optics& optics,
                             double side_m, double lit) {
  if (!sensor_optics.photons) return 0;
  const double photons = std::max(*sensor_optics.photons * lit, 1e-3);
  const double wavelength_m = sensor_optics.wavelength_nm * 1e-9;
  const double r0_m = optics.atmosphere.r0_m * std::pow(wavelength_m / r0_wavelength_m, 1.2);
  const double width_px =
      wavelength_m * std::hypot(1 / side_m, 1 / r0_m) / (sensor_optics.pixel_arcsec * radians_per_arcsec);
  const double pixels = std::pow(sensor.window, 2);
  return (std::pow(width_px / 2.355, 2) + 1.0 / 12) / photons +
         std::pow(sensor_optics.read_noise / photons, 2) * pixels * (pixels - 1) / 12;
}

/// It reaches as far as any two beams lie apart in the highest layer.
VonKarman structure_function(const Optics& optics) {
  double widest_arcsec = 0;
  std::vector<Xy> directions = optics.science.directions_arcsec;
  for (const SensorOptics& sensor : optics.sensors) directions.push_back(sensor.star.direction_arcsec);
  for (const auto [x, y] : directions) widest_arcsec = std::max(widest_arcsec, std::hypot(x, y));
  const double top_m = std::ranges::max(optics.atmosphere.layers, {}, &TurbulentLayer::altitude_m).altitude_m;
  const double farthest_m = 2 * (optics.telescope.diameter_m + top_m * widest_arcsec * radians_per_arcsec);
  constexpr double most_steps = 1e6;
  const double steps_per_m = std::min(200 / finest_pitch_m(optics), most_steps / farthest_m);
  return {optics.atmosphere.outer_scale_m, optics.atmosphere.r0_m, r0_wavelength_m, steps_per_m,
          static_cast<std::size_t>(farthest_m * steps_per_m) + 2};
}

}  // namespace

SensorModel::SensorModel(const Sensor& sensor, const SensorOptics& sensor_optics, const Optics& optics)
    : beam_{sensor_optics.star} {
  // A subaperture is cut into cells. Each cell's gradient comes from its corners, and counts by its share of the light.
  const auto [side_m, corners_m] = subaperture_grid(sensor, optics.telescope.diameter_m);
  const int cells = std::max(3, static_cast<int>(std::lround(2 * side_m / finest_pitch_m(optics))));
  const double cell_m = side_m / cells;
  std::map<std::pair<long, long>, std::size_t> known;  // Neighbours share the points of their edge.
  const auto point_at = [&](Xy point_m) {
    const auto [entry, is_new] = known.try_emplace(
        {std::lround(1024 * point_m.x / cell_m), std::lround(1024 * point_m.y / cell_m)}, beam_.points_m.size());
    if (is_new) beam_.points_m.push_back(point_m);
    return entry->second;
  };
  const auto is_lit = [&](Xy point_m) { return is_in_pupil(point_m, optics.telescope); };
  for (const Xy& corner_m : corners_m) {
    std::map<std::size_t, Xy> weights;
    double lit = 0;
    for (int cell = 0; cell < cells * cells; ++cell) {
      const auto [row, column] = std::div(cell, cells);
      const Xy first_m{corner_m.x + column * cell_m, corner_m.y + row * cell_m};
      const double share = sampled_share(first_m, cell_m, 6, is_lit) + 1e-6;  // So that a dark subaperture has a slope.
      lit += share;
      for (const Xy end : {Xy{0, 0}, Xy{1, 0}, Xy{0, 1}, Xy{1, 1}}) {
        Xy& weight = weights[point_at({first_m.x + end.x * cell_m, first_m.y + end.y * cell_m})];
        weight = {weight.x + share * (end.x - 0.5), weight.y + share * (end.y - 0.5)};
      }
    }
    Subaperture subaperture{.noise_px2 =
                                centroid_variance_px2(sensor, sensor_optics, optics, side_m, lit / (cells * cells))};
    const double scale = 1 / (lit * cell_m * sensor_optics.pixel_arcsec * radians_per_arcsec);
    for (const auto& [point, weight] : weights) {
      if (std::hypot(weight.x, weight.y) > 1e-12)
        subaperture.taps.push_back({point, {scale * weight.x, scale * weight.y}});
    }
    subapertures_.push_back(std::move(subaperture));
  }
}

algebra::Dense SensorModel::measure(const algebra::Dense& paths) const {
  algebra::Dense slopes(slope_count(), paths.columns);
  for (std::size_t subaperture = 0; subaperture < subapertures_.size(); ++subaperture) {
    const auto along_x = slopes.row(subaperture);
    const auto along_y = slopes.row(subapertures_.size() + subaperture);
    for (const auto [point, weight] : subapertures_[subaperture].taps) {
      const auto path = paths.row(point);
      for (std::size_t i = 0; i < path.size(); ++i) {
        along_x[i] += weight.x * path[i];
        along_y[i] += weight.y * path[i];
      }
    }
  }
  return slopes;
}

void SensorModel::measure(std::span<const double> path, std::span<double> slopes) const {
  for (std::size_t subaperture = 0; subaperture < subapertures_.size(); ++subaperture) {
    Xy slope;
    for (const Tap& tap : subapertures_[subaperture].taps)
      slope = {slope.x + tap.weight.x * path[tap.point], slope.y + tap.weight.y * path[tap.point]};
    slopes[subaperture] = slope.x;
    slopes[subapertures_.size() + subaperture] = slope.y;
  }
}

LayeredTurbulence::LayeredTurbulence(const Optics& optics)
    : layers_(optics.atmosphere.layers), model_(structure_function(optics)) {}

algebra::Dense LayeredTurbulence::covariance(const Beam& beam, const SensorModel& sensor) const {
  std::vector<std::vector<Xy>> crossings;
  for (const TurbulentLayer& layer : layers_) {
    crossings.push_back(sensor.beam().points_m);
    for (Xy& point_m : crossings.back()) point_m = sensor.beam().star.crossing(point_m, layer.altitude_m);
  }
  algebra::Dense result(beam.points_m.size(), sensor.slope_count());
  std::vector<double> with_points(sensor.beam().points_m.size());
  for (std::size_t point = 0; point < result.rows; ++point) {
    std::ranges::fill(with_points, 0);
    for (std::size_t layer = 0; layer < layers_.size(); ++layer) {
      const Xy here_m = beam.star.crossing(beam.points_m[point], layers_[layer].altitude_m);
      const double weight = -0.5 * layers_[layer].share;
      for (std::size_t i = 0; i < with_points.size(); ++i)
        with_points[i] += weight * model_.structure(here_m.x - crossings[layer][i].x, here_m.y - crossings[layer][i].y);
    }
    sensor.measure(with_points, result.row(point));
  }
  return result;
}

double LayeredTurbulence::variance_m2(std::span<const Xy> points_m) const {
  double sum = 0;
  for (const Xy& a : points_m) {
    for (const Xy& b : points_m) sum += model_.structure(a.x - b.x, a.y - b.y);
  }
  return sum / (2 * std::pow(points_m.size(), 2));
}

std::optional<double> finest_dm_pitch_m(const Optics& optics) {
  std::optional<double> pitch_m;
  for (const MirrorOptics& mirror : optics.mirrors) {
    if (mirror.kind == MirrorKind::deformable) pitch_m = std::min(pitch_m.value_or(HUGE_VAL), mirror.pitch_m);
  }
  return pitch_m;
}

PupilSamples::PupilSamples(const TelescopeOptics& telescope, std::size_t cells_across) : side(cells_across) {
  const auto centre_m = [&](std::size_t i) {
    return ((static_cast<double>(i) + 0.5) / static_cast<double>(side) - 0.5) * telescope.diameter_m;
  };
  for (std::size_t cell = 0; cell < side * side; ++cell) {
    const Xy point_m{centre_m(cell % side), centre_m(cell / side)};
    if (!is_in_pupil(point_m, telescope)) continue;
    cells.push_back(cell);
    points_m.push_back(point_m);
  }
}

std::vector<Xy> pupil_points(const Optics& optics) {
  const double across = std::ceil(2.5 * optics.telescope.diameter_m / finest_pitch_m(optics));
  return PupilSamples(optics.telescope, static_cast<std::size_t>(across)).points_m;
}

algebra::Dense influences(const Beam& beam, const Optics& optics) {
  const std::vector<ActuatorPosition> positions = actuator_positions(optics);
  algebra::Dense paths(beam.points_m.size(), positions.size());
  for (std::size_t point = 0; point < paths.rows; ++point) {
    for (std::size_t actuator = 0; actuator < positions.size(); ++actuator) {
      const MirrorOptics& mirror = optics.mirrors[positions[actuator].mirror];
      if (mirror.kind != MirrorKind::deformable) continue;
      const Xy here_m = beam.star.crossing(beam.points_m[point], mirror.altitude_m);
      const double x = (here_m.x - positions[actuator].x) / mirror.pitch_m;
      const double y = (here_m.y - positions[actuator].y) / mirror.pitch_m;
      constexpr double squared_reach = 150;
      if (x * x + y * y < squared_reach)
        paths(point, actuator) = mirror.unit_m * std::pow(mirror.coupling, x * x + y * y);
    }
  }
  return paths;
}

std::vector<ActuatorPosition> actuator_positions(const Optics& optics) {
  std::vector<ActuatorPosition> positions;
  for (std::size_t index = 0; index < optics.mirrors.size(); ++index) {
    const MirrorOptics& mirror = optics.mirrors[index];
    for (std::size_t actuator = 0; actuator < mirror.actuator_count(); ++actuator) {
      const Xy position_m =
          mirror.kind == MirrorKind::deformable ? mirror.position_m(actuator) : Xy{static_cast<double>(actuator), 0};
      positions.push_back({index, position_m.x, position_m.y});
    }
  }
  return positions;
}

}  // namespace tau0::reconstruction
