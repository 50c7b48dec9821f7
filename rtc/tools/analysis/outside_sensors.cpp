// Describes another controller's sensors: the order of their slopes, where their subapertures lie, and their scale.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <map>

#include "rtc/base/ranges.hpp"
#include "rtc/formats/arrays/input_file.hpp"
#include "rtc/tools/analysis/outside_law.hpp"
#include "rtc/tools/analysis/outside_loop.hpp"

namespace tau0::analysis {
namespace {

constexpr std::int32_t nominal_pitch_px = 8;  // Only the ratios of the subapertures' positions count.

double squared_difference(const algebra::Dense& slopes, std::size_t one, std::size_t other) {
  double sum = 0;
  for (std::size_t frame = 0; frame < slopes.rows; ++frame)
    sum += std::pow(slopes(frame, one) - slopes(frame, other), 2);
  return sum;
}

/// Neighbouring subapertures see nearly the same slope, but x and y have little in common.
bool looks_interleaved(const algebra::Dense& slopes, std::size_t first, std::size_t count) {
  double next = 0;
  double next_but_one = 0;
  for (std::size_t i = first; i + 2 < first + count; ++i) {
    next += squared_difference(slopes, i, i + 1);
    next_but_one += squared_difference(slopes, i, i + 2);
  }
  return next_but_one < 0.9 * next;
}

std::map<std::pair<int, int>, std::size_t> subapertures_by_cell(std::span<const Point> cells) {
  std::map<std::pair<int, int>, std::size_t> at;
  for (std::size_t i = 0; i < cells.size(); ++i) at[{cells[i].x, cells[i].y}] = i;
  return at;
}

/// Under turbulence, two slopes differ more if they lie apart along their own axis than across it.
bool looks_transposed(const algebra::Dense& slopes, std::span<const std::size_t> order, std::span<const Point> cells) {
  const auto at = subapertures_by_cell(cells);
  double along = 0;
  double across = 0;
  for (std::size_t i = 0; i < cells.size(); ++i) {
    for (std::size_t axis = 0; axis < 2; ++axis) {
      const auto other = at.find({cells[i].x + (axis == 0 ? 1 : 0), cells[i].y + (axis == 1 ? 1 : 0)});
      if (other == at.end()) continue;
      const auto of = [&](std::size_t own) {
        return squared_difference(slopes, order[own * cells.size() + i], order[own * cells.size() + other->second]);
      };
      along += of(axis);
      across += of(1 - axis);
    }
  }
  return across > 1.05 * along;
}

/// A wavefront's slopes have no curl: over four subapertures in a square, x changes along y as y does along x.
bool looks_mirrored(const algebra::Dense& slopes, std::span<const std::size_t> order, std::span<const Point> cells) {
  const auto at = subapertures_by_cell(cells);
  std::vector<double> products(slopes.rows);
  for (const Point& cell : cells) {
    std::vector<std::size_t> square;
    for (int corner = 0; corner < 4; ++corner) {
      if (const auto found = at.find({cell.x + corner % 2, cell.y + corner / 2}); found != at.end())
        square.push_back(found->second);
    }
    for (std::size_t frame = 0; square.size() == 4 && frame < slopes.rows; ++frame) {
      const auto x = [&](std::size_t corner) { return slopes(frame, order[square[corner]]); };
      const auto y = [&](std::size_t corner) { return slopes(frame, order[cells.size() + square[corner]]); };
      products[frame] += (x(2) + x(3) - x(0) - x(1)) * (y(1) + y(3) - y(0) - y(2));
    }
  }
  return std::reduce(products.begin(), products.end()) < -4 * std::sqrt(algebra::dot(products, products));
}

bool is_in_pixels(const OutsideSensor& sensor) {
  return sensor.unit == "px" || sensor.unit.starts_with("pix");
}

/// What a slope of 1 is on the sky.
std::optional<double> unit_arcsec(const OutsideSensor& sensor) {
  static const std::map<std::string, double> angles{{"rad", 1 / radians_per_arcsec},
                                                    {"radian", 1 / radians_per_arcsec},
                                                    {"radians", 1 / radians_per_arcsec},
                                                    {"urad", 1e-6 / radians_per_arcsec},
                                                    {"arcsec", 1},
                                                    {"mas", 1e-3}};
  if (is_in_pixels(sensor)) return sensor.pixel_arcsec;
  const auto found = angles.find(sensor.unit);
  return found == angles.end() ? std::nullopt : std::optional(found->second);
}

/// In the slopes' unit; 0 if it is not known.
double window_of(const OutsideSensor& sensor) {
  const double pixels = std::max(sensor.window_px.value_or(0), 0.0);
  return is_in_pixels(sensor) ? pixels
                              : pixels * sensor.pixel_arcsec.value_or(0) / unit_arcsec(sensor).value_or(HUGE_VAL);
}

/// What r0 needs and lacks, each with its cure.
std::vector<std::string> missing_geometry(const OutsideTelemetry& telemetry, bool has_optics) {
  std::vector<std::string> missing;
  const auto add = [&](const std::string& what, const char* option, const char* field) {
    const std::string text = fmt::format("{} ({})", what, telemetry.cure(option, field));
    if (std::ranges::count(missing, text) == 0) missing.push_back(text);
  };
  for (const OutsideSensor& sensor : telemetry.sensors) {
    if (sensor.cells.empty()) add("a Shack-Hartmann's map of subapertures", "--grid FILE", "SUBAPERTURE_MASK");
    if (is_in_pixels(sensor) && !sensor.pixel_arcsec && !has_optics) {
      add("the pixel scale", "--pixel-arcsec ARCSEC", "PIXEL_SCALE");
    } else if (!is_in_pixels(sensor) && !unit_arcsec(sensor)) {
      add(sensor.unit.empty() ? "the slopes' unit"
                              : fmt::format(R"(a unit that is an angle, not "{}")", excerpt(sensor.unit)),
          sensor.pixel_arcsec ? "--slope-unit pix, rad, arcsec or mas"
                              : "--pixel-arcsec ARCSEC for pixels, or --slope-unit rad, arcsec or mas",
          "BUNIT of the measurements");
    }
  }
  if (!telemetry.diameter_m && !has_optics) add("the telescope's diameter", "--diameter METRES", "ENCLOSING_D");
  return missing;
}

void find_optics(const OutsideTelemetry& telemetry, const TelemetryOptions& options, Loop& loop) {
  const std::vector<std::string> missing = missing_geometry(telemetry, options.optics.has_value());
  if (!missing.empty() && !telemetry.sensors[0].is_pyramid)
    loop.obstacles.lenslets = InputError(fmt::format("the telemetry lacks {}", fmt::join(missing, ", and ")));
  if (options.optics) {
    loop.optics = optics_of(options, loop.system);
  } else if (missing.empty()) {
    loop.optics = Optics{.telescope = {telemetry.diameter_m.value_or(0), telemetry.obstruction},
                         .sensors = mapped(telemetry.sensors, &OutsideSensor::optics)};
  }
  for (std::size_t s = 0; loop.optics && s < telemetry.sensors.size(); ++s) {
    const OutsideSensor& sensor = telemetry.sensors[s];
    if (!options.optics || !is_in_pixels(sensor))
      loop.optics->sensors[s].pixel_arcsec = unit_arcsec(sensor).value_or(0);
  }
}

void check_unit(const OutsideSensor& sensor, const algebra::Dense& open_loop, Loop& loop) {
  constexpr double least_px = 1e-4;
  constexpr double most_arcsec = 1000;
  const double rms =
      std::sqrt(algebra::dot(open_loop.values, open_loop.values) / static_cast<double>(open_loop.values.size()));
  if (is_in_pixels(sensor) ? rms > least_px : rms * unit_arcsec(sensor).value_or(0) < most_arcsec) return;
  loop.obstacles.r0 = InputError(fmt::format("slopes of {:.2g} rms cannot be in {}", rms, excerpt(sensor.unit)),
                                 "give their unit with --slope-unit");
}

}  // namespace

void describe_sensors(const OutsideTelemetry& telemetry, const TelemetryOptions& options,
                      const algebra::Dense& open_loop, OutsideLoop& found) {
  Loop& loop = found.loop;
  const std::vector<std::size_t> places = interleaved_places(telemetry);
  found.slope_order = indices_below(places.size());
  found.slope_signs.assign(places.size(), 1);
  for (const OutsideSensor& given : telemetry.sensors) {
    const std::size_t first = loop.system.slope_count();
    const std::size_t count = given.slopes.width();
    Sensor& sensor = loop.system.sensors.emplace_back(Sensor{.name = given.name, .centroider = given.centroider});
    loop.windows.push_back(window_of(given));
    if (given.cells.empty() || count % 2 != 0) {
      sensor.type = given.is_pyramid && count % 2 == 0 ? SensorType::pyramid : SensorType::slopes;
      sensor.subapertures.resize(has_two_axes(sensor.type) ? count / 2 : count);
      continue;
    }
    const auto order = std::span(found.slope_order).subspan(first, count);
    if (looks_interleaved(open_loop, first, count)) {
      std::ranges::copy(std::span(places).subspan(first, count), order.begin());
      loop.assumptions.emplace_back(
          "the slopes are stored as x, y, x, y…, by their correlations; the results have all x and then all y");
    }
    const bool is_transposed = looks_transposed(open_loop, order, given.cells);
    if (is_transposed)
      loop.assumptions.emplace_back("the map of subapertures has x down its columns, by the slopes' correlations");
    const std::vector<Point> cells = mapped(given.cells, [&](Point cell) {
      return is_transposed ? Point{cell.y, cell.x} : cell;
    });
    if (options.may_negate_slopes && looks_mirrored(open_loop, order, cells)) {
      algebra::scale(std::span(found.slope_signs).subspan(first + count / 2, count / 2), -1);
      loop.assumptions.emplace_back(
          "the x and y slopes have opposite signs against the map of subapertures, by their correlations, so y is "
          "negated");
    }
    sensor.subapertures = mapped(cells, [](Point cell) {
      return Point{nominal_pitch_px * cell.x, nominal_pitch_px * cell.y};
    });
  }
  find_optics(telemetry, options, loop);
  check_unit(telemetry.sensors[0], open_loop, loop);
}

}  // namespace tau0::analysis
