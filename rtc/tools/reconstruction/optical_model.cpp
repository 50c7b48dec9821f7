#include "rtc/tools/reconstruction/optical_model.hpp"

#include <fmt/format.h>

#include <map>

#include "rtc/base/memory_check.hpp"
#include "rtc/base/ranges.hpp"
#include "rtc/base/statistics.hpp"

namespace tau0::reconstruction {
namespace {

constexpr double fwhm_per_rms = 2.355;

bool is_in_pupil(Xy point_m, const TelescopeOptics& telescope) {
  const double radius = 2 * std::hypot(point_m.x, point_m.y) / telescope.diameter_m;
  return radius <= 1 && radius >= telescope.obstruction;
}

struct SubapertureGrid {
  double side_m = 0;
  std::vector<Xy> corners_m;
  std::vector<Point> places;
  bool is_regular = true;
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
  const Xy first_m{(left.x - right.x) * pixel_m / 2 - found.side_m / 2,
                   (low.y - high.y) * pixel_m / 2 - found.side_m / 2};
  // Windows lie on whole pixels, so those of a regular array of lenslets may be up to one away from it.
  const double slack_m = std::min(pixel_m, found.side_m / 4);
  for (const Point& subaperture : subapertures) {
    const Xy from_first_m{(subaperture.x - left.x) * pixel_m, (subaperture.y - low.y) * pixel_m};
    found.corners_m.push_back({first_m.x + from_first_m.x, first_m.y + from_first_m.y});
    found.places.push_back({static_cast<std::int32_t>(std::lround(from_first_m.x / found.side_m)),
                            static_cast<std::int32_t>(std::lround(from_first_m.y / found.side_m))});
    for (const double along_m : {from_first_m.x, from_first_m.y})
      found.is_regular = found.is_regular && std::abs(std::remainder(along_m, found.side_m)) <= slack_m;
  }
  for (std::size_t i = 0; found.is_regular && i < subapertures.size(); ++i)
    found.corners_m[i] = {first_m.x + found.places[i].x * found.side_m, first_m.y + found.places[i].y * found.side_m};
  return found;
}

/// Along one axis, from diffraction, the seeing, the source's size and the pixels.
double round_spot_variance_px2(const SensorOptics& sensor, const Optics& optics, double side_m) {
  const double wavelength_m = sensor.wavelength_nm * 1e-9;
  const double r0_m = optics.atmosphere.r0_m * std::pow(wavelength_m / r0_wavelength_m, 1.2);
  const double width_arcsec =
      std::hypot(wavelength_m * std::hypot(1 / side_m, 1 / r0_m) / radians_per_arcsec, sensor.spot_arcsec);
  return std::pow(width_arcsec / sensor.pixel_arcsec / fwhm_per_rms, 2) + 1.0 / 12;
}

struct MeanGradient {
  std::map<std::pair<int, int>, Xy> weights;  ///< For the cells' corners, by row and column, and for one cell's length.
  double lit = 0;                             ///< As a share of the subaperture.
};

/// A subaperture is cut into cells. Each cell's gradient comes from its corners, and counts by its share of the light.
MeanGradient mean_gradient(Xy corner_m, int cells, double cell_m, const TelescopeOptics& telescope) {
  const auto is_lit = [&](Xy point_m) { return is_in_pupil(point_m, telescope); };
  MeanGradient found;
  for (int cell = 0; cell < cells * cells; ++cell) {
    const auto [row, column] = std::div(cell, cells);
    const Xy first_m{corner_m.x + column * cell_m, corner_m.y + row * cell_m};
    const double share = sampled_share(first_m, cell_m, 6, is_lit) + 1e-6;  // So that a dark subaperture has a slope.
    found.lit += share;
    for (const Point end : {Point{0, 0}, Point{1, 0}, Point{0, 1}, Point{1, 1}}) {
      Xy& weight = found.weights[{row + end.y, column + end.x}];
      weight = {weight.x + share * (end.x - 0.5), weight.y + share * (end.y - 0.5)};
    }
  }
  std::erase_if(found.weights, [](const auto& entry) { return std::hypot(entry.second.x, entry.second.y) < 1e-12; });
  for (auto& [corner, weight] : found.weights) weight = {weight.x / found.lit, weight.y / found.lit};
  found.lit /= cells * cells;
  return found;
}

/// What a command of 1 on an actuator of a mirror that is no DM adds to the path at a point of the pupil.
double low_order_path_m(const MirrorOptics& mirror, std::size_t actuator, Xy point_m, double diameter_m) {
  if (mirror.tilts()) return (actuator == 0 ? point_m.x : point_m.y) * mirror.unit_arcsec * radians_per_arcsec;
  return mirror.unit_m * std::numbers::sqrt3 * (2 * std::pow(2 * std::hypot(point_m.x, point_m.y) / diameter_m, 2) - 1);
}

}  // namespace

SensorModel::SensorModel(const Sensor& sensor, const SensorOptics& sensor_optics, const Optics& optics)
    : beam_{sensor_optics.star} {
  if (sensor.type != SensorType::shack_hartmann) return;
  const SubapertureGrid grid = subaperture_grid(sensor, optics.telescope.diameter_m);
  const int cells = std::max(3, static_cast<int>(std::lround(2 * grid.side_m / finest_pitch_m(optics))));
  const double cell_m = grid.side_m / cells;
  beam_.lattice_m = grid.is_regular ? cell_m : 0;
  spot_px2_ = round_spot_variance_px2(sensor_optics, optics, grid.side_m);
  std::map<std::pair<long, long>, std::size_t> known;  // Neighbours share the points of their edge.
  const auto point_at = [&](Xy point_m) {
    const auto [entry, is_new] = known.try_emplace(
        {std::lround(1024 * point_m.x / cell_m), std::lround(1024 * point_m.y / cell_m)}, beam_.points_m.size());
    if (is_new) beam_.points_m.push_back(point_m);
    return entry->second;
  };

  std::vector<MeanGradient> gradients;
  const double pixels = std::pow(sensor.window, 2);
  const double px_per_fwhm_arcsec = 1 / (sensor_optics.pixel_arcsec * fwhm_per_rms);
  for (const Xy& corner_m : grid.corners_m) {
    const double lit = gradients.emplace_back(mean_gradient(corner_m, cells, cell_m, optics.telescope)).lit;
    const double per_photon = sensor_optics.photons ? 1 / std::max(*sensor_optics.photons * lit, 1e-3) : 0;
    const Xy stretch_arcsec =
        elongation_arcsec(optics.sodium, sensor_optics, {corner_m.x + grid.side_m / 2, corner_m.y + grid.side_m / 2});
    const Xy stretch_px{stretch_arcsec.x * px_per_fwhm_arcsec, stretch_arcsec.y * px_per_fwhm_arcsec};
    // A CoG takes the read noise of its whole window, and a matched filter only that under its Gaussian spot.
    const bool is_matched = sensor.centroider == Centroider::matched_filter;
    const double read = std::pow(sensor_optics.read_noise * per_photon, 2);
    const double area_px2 = std::sqrt(spot_px2_) * std::hypot(std::sqrt(spot_px2_), stretch_px.x, stretch_px.y);
    const double per_spot = per_photon + (is_matched ? 8 * std::numbers::pi * area_px2 * read : 0);
    const double window_px2 = is_matched ? 0 : read * pixels * (pixels - 1) / 12;
    subapertures_.push_back(
        {grid.places[subapertures_.size()], spot_px2_ * per_spot + window_px2, per_spot, stretch_px});
  }
  const double scale = 1 / (cell_m * sensor_optics.pixel_arcsec * radians_per_arcsec);
  for (double Xy::*const axis : {&Xy::x, &Xy::y}) {
    for (std::size_t i = 0; i < gradients.size(); ++i) {
      for (const auto& [corner, weight] : gradients[i].weights) {
        if (std::abs(weight.*axis) < 1e-14) continue;
        const Xy point_m{grid.corners_m[i].x + corner.second * cell_m, grid.corners_m[i].y + corner.first * cell_m};
        taps_.entries.push_back({point_at(point_m), scale * weight.*axis});
      }
      taps_.end_row();
    }
  }
}

algebra::Dense SensorModel::measure(const algebra::Dense& paths) const {
  algebra::Dense slopes(slope_count(), paths.columns);
  for (std::size_t slope = 0; slope < slopes.rows; ++slope) {
    for (const auto [point, weight] : taps_.row(slope)) {
      for (std::size_t i = 0; i < paths.columns; ++i) slopes(slope, i) += weight * paths(point, i);
    }
  }
  return slopes;
}

void SensorModel::measure(std::span<const double> path, std::span<double> slopes) const {
  for (std::size_t slope = 0; slope < slope_count(); ++slope) {
    slopes[slope] = 0;
    for (const auto [point, weight] : taps_.row(slope)) slopes[slope] += weight * path[point];
  }
}

algebra::Dense SensorModel::low_orders() const {
  algebra::Dense paths(0, 3);
  for (const auto [x, y] : beam_.points_m) paths.values.insert(paths.values.end(), {x, y, x * x + y * y});
  paths.rows = beam_.points_m.size();
  return algebra::transpose(measure(paths));
}

SlopeCovariance SensorModel::noise(std::size_t subaperture, std::optional<double> across_px) const {
  const Subaperture& own = subapertures_[subaperture];
  const double round_px2 = across_px ? *across_px * *across_px : own.noise_px2;
  const double per_spot = across_px ? round_px2 / spot_px2_ : own.per_spot;
  const auto [x, y] = own.elongation_px;
  return {round_px2 + per_spot * x * x, round_px2 + per_spot * y * y, per_spot * x * y};
}

ModelResponse::ModelResponse(const SensorModel& model, std::size_t sensor, const Optics& optics) : model_(&model) {
  const std::vector<Influence> actuators = actuator_influences(optics);
  const algebra::Sparse of_dms = sparse_influences(model.beam(), actuators);
  row_.resize(actuators.size());
  for (std::size_t point = 0; point < of_dms.rows(); ++point) {
    std::ranges::copy(of_dms.row(point), std::back_inserter(paths_.entries));
    for (std::size_t first = 0; const MirrorOptics& mirror : optics.mirrors) {
      const bool is_added = mirror.kind != MirrorKind::deformable && mirror.is_seen_by(sensor);
      for (std::size_t own = 0; is_added && own < mirror.actuator_count(); ++own) {
        paths_.entries.push_back(
            {first + own, low_order_path_m(mirror, own, model.beam().points_m[point], optics.telescope.diameter_m)});
      }
      first += mirror.actuator_count();
    }
    paths_.end_row();
  }
}

std::span<const double> ModelResponse::of_slope(std::size_t slope) {
  std::ranges::fill(row_, 0);
  for (const auto [point, weight] : model_->taps().row(slope)) paths_.add_row(point, weight, row_);
  return row_;
}

void require_model(const Sensor& sensor) {
  if (sensor.type == SensorType::shack_hartmann) return;
  throw InputError(fmt::format("tomography has a model of Shack-Hartmann sensors only, but \"{}\" is of type {}",
                               sensor.name, name_of(sensor.type)),
                   "make a least-squares reconstructor instead");
}

std::vector<float> model_interaction(const System& system, const Optics& optics) {
  std::ranges::for_each(system.sensors, require_model);
  const std::size_t entries = system.slope_count() * system.actuator_count();
  require_memory(sizeof(float) * static_cast<double>(entries), "the model's interaction matrix", "");
  std::vector<float> values;
  values.reserve(entries);
  for (std::size_t sensor = 0; sensor < system.sensors.size(); ++sensor) {
    const SensorModel model(system.sensors[sensor], optics.sensors[sensor], optics);
    ModelResponse response(model, sensor, optics);
    for (std::size_t slope = 0; slope < model.slope_count(); ++slope) {
      const std::span<const double> row = response.of_slope(slope);
      values.insert(values.end(), row.begin(), row.end());
    }
  }
  return values;
}

double finest_pitch_m(const Optics& optics) {
  return std::min(optics.telescope.diameter_m / 4, finest_dm_pitch_m(optics).value_or(HUGE_VAL));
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

std::vector<Influence> actuator_influences(const Optics& optics) {
  return mapped(actuator_positions(optics), [&](const ActuatorPosition& position) {
    const MirrorOptics& mirror = optics.mirrors[position.mirror];
    if (mirror.kind != MirrorKind::deformable) return Influence{};
    return Influence{{position.x, position.y}, mirror.altitude_m, mirror.pitch_m, mirror.coupling, mirror.unit_m};
  });
}

algebra::Sparse sparse_influences(const Beam& beam, std::span<const Influence> actuators) {
  algebra::Sparse by_actuator;
  for (const Influence& actuator : actuators) {
    const double rate = std::log(actuator.coupling) / (actuator.pitch_m * actuator.pitch_m);
    const double squared_reach = std::log(1e-8) / rate;
    const double cone = beam.star.cone_at(actuator.altitude_m);
    const Xy axis_m = beam.star.crossing({}, actuator.altitude_m);
    for (std::size_t point = 0; actuator.unit_m != 0 && point < beam.points_m.size(); ++point) {
      const double x = cone * beam.points_m[point].x + axis_m.x - actuator.position_m.x;
      const double y = cone * beam.points_m[point].y + axis_m.y - actuator.position_m.y;
      if (x * x + y * y < squared_reach)
        by_actuator.entries.push_back({point, actuator.unit_m * std::exp(rate * (x * x + y * y))});
    }
    by_actuator.end_row();
  }
  return by_actuator.transpose(0, actuators.size(), beam.points_m.size());
}

algebra::Dense influences(const Beam& beam, const Optics& optics) {
  const std::vector<Influence> actuators = actuator_influences(optics);
  const algebra::Sparse sparse = sparse_influences(beam, actuators);
  algebra::Dense paths(beam.points_m.size(), actuators.size());
  for (std::size_t point = 0; point < paths.rows; ++point) sparse.add_row(point, 1, paths.row(point));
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
