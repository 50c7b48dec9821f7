// Fits each sensor's subapertures to AOT's square mask.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "rtc/base/error.hpp"
#include "rtc/base/ranges.hpp"
#include "rtc/formats/aot/contents.hpp"

namespace tau0::aot {
namespace {

constexpr std::size_t most_mask_side = 4096;  // Up to here an f32 holds each index exactly.

/// The grid line of each coordinate that some window has.
using Lines = std::map<std::int32_t, std::int32_t>;

struct Grid {
  std::array<Lines, 2> axes;
  double pitch = 0;
  double error_pixels = 0;  ///< The most that a window lies off its grid position.
};

/// The mean of the gaps between neighbouring lines. Rounding makes those differ by a pixel.
double usual_gap(const Grid& grid, double window) {
  std::vector<double> gaps;
  for (const Lines& lines : grid.axes) {
    for (auto line = std::next(lines.begin()); line != lines.end(); ++line)
      gaps.push_back(line->first - std::prev(line)->first);
  }
  if (gaps.empty()) return window;
  if (std::ranges::all_of(gaps, [&](double gap) { return std::fmod(gap, window) == 0; })) return window;
  const double least = std::ranges::min(gaps);
  std::erase_if(gaps, [&](double gap) { return gap > least + 1; });
  return std::accumulate(gaps.begin(), gaps.end(), 0.0) / static_cast<double>(gaps.size());
}

/// AOT's grid has one pitch for both axes. Windows that overlap by half or more are not taken for neighbours, or any
/// scatter would pass for a fine grid.
std::optional<Grid> fit_grid(const Sensor& sensor) {
  Grid grid;
  for (const Point& origin : sensor.subapertures) grid.axes[0][origin.x] = grid.axes[1][origin.y] = 0;
  const double gap = usual_gap(grid, sensor.window);
  if (2 * gap <= sensor.window) return std::nullopt;
  double pixels = 0;
  double steps = 0;
  for (Lines& lines : grid.axes) {
    for (auto line = std::next(lines.begin()); line != lines.end(); ++line) {
      const auto& [position, number] = *std::prev(line);
      line->second = number + static_cast<std::int32_t>(std::lround((line->first - position) / gap));
    }
    pixels += lines.rbegin()->first - lines.begin()->first;
    steps += lines.rbegin()->second;
  }
  grid.pitch = steps > 0 ? pixels / steps : gap;
  for (const Lines& lines : grid.axes) {
    for (const auto& [position, number] : lines)
      grid.error_pixels = std::max(grid.error_pixels, std::abs(position - lines.begin()->first - number * grid.pitch));
  }
  if (grid.error_pixels > std::min(1.0, grid.pitch / 4)) return std::nullopt;
  return grid;
}

/// False if two share a cell, or if the mask would be too large.
bool set_mask(SensorGeometry& geometry, const std::vector<Point>& positions) {
  std::size_t side = 0;
  for (const Point& position : positions)
    side = std::max(side, static_cast<std::size_t>(std::max(position.x, position.y)) + 1);
  if (side > most_mask_side) return false;
  std::vector<bool> is_taken(side * side);
  std::vector<std::size_t> cells;
  for (const Point& position : positions) {
    const std::size_t cell = static_cast<std::size_t>(position.y) * side + static_cast<std::size_t>(position.x);
    if (is_taken[cell]) return false;
    is_taken[cell] = true;
    cells.push_back(cell);
  }
  geometry.mask_side = side;
  geometry.cells = std::move(cells);
  return true;
}

void add_offset(SensorGeometry& geometry, double x, double y) {
  geometry.x_offsets.push_back(x);
  geometry.y_offsets.push_back(y);
}

bool set_grid(SensorGeometry& geometry, const Sensor& sensor, const Grid& grid) {
  const auto position_of = [&](Point origin) { return Point{grid.axes[0].at(origin.x), grid.axes[1].at(origin.y)}; };
  const std::vector<Point> positions = mapped(sensor.subapertures, position_of);
  if (!set_mask(geometry, positions)) return false;
  const double margin = (grid.pitch - sensor.window) / 2;  // So that a cell and its window have the same centre.
  add_offset(geometry, grid.axes[0].begin()->first - margin, grid.axes[1].begin()->first - margin);
  geometry.subaperture_size = grid.pitch;
  if (grid.error_pixels > 0)
    geometry.notes.push_back(fmt::format("its windows lie up to {:.2g} pixels off the mask", grid.error_pixels));
  return true;
}

void place_windows(SensorGeometry& geometry, const Sensor& sensor) {
  if (const auto grid = fit_grid(sensor); grid && set_grid(geometry, sensor, *grid)) return;
  for (const Point& origin : sensor.subapertures) add_offset(geometry, origin.x, origin.y);
  geometry.subaperture_size = sensor.window;
  geometry.notes.emplace_back("its windows lie on no square grid, so it has no mask, and an offset for each window");
}

void place_pixels(SensorGeometry& geometry, const Sensor& sensor) {
  geometry.subaperture_size = 1;
  if (!set_mask(geometry, sensor.subapertures)) {
    geometry.notes.push_back(
        fmt::format("it has no mask, since its pixels fit none of up to {0} x {0}", most_mask_side));
    return;
  }
  for (std::size_t p = 0; p < (sensor.type == SensorType::pyramid ? sensor.pupils.size() : 1); ++p)
    add_offset(geometry, sensor.pupils.at(p).x, sensor.pupils.at(p).y);
}

void check_type(const Sensor& sensor, SensorType type) {
  const std::string option = "--sensor-type " + sensor.name;
  if (!has_two_axes(type)) {
    throw InputError(fmt::format(R"(the sensor "{}" is of type {}, but AOT knows only Shack-Hartmanns and pyramids)",
                                 sensor.name, name_of(type)),
                     fmt::format("if it is one of those, say so: {}=pyramid{}", option,
                                 type == SensorType::slopes ? ", or =shack-hartmann if all x come before all y" : ""));
  }
  if (has_two_axes(sensor.type) && type != sensor.type)
    throw InputError(fmt::format("{}: it was recorded as a {}", option, name_of(sensor.type)));
  if (type != SensorType::shack_hartmann) return;
  if (sensor.type == SensorType::pixels)
    throw InputError(option + ": it gives a value for each pixel, but a Shack-Hartmann in AOT gives x and y");
  if (sensor.slope_count() % 2 != 0) {
    throw InputError(fmt::format("{}: it gives {} values, but a Shack-Hartmann in AOT gives as many y as x", option,
                                 sensor.slope_count()));
  }
}

SensorGeometry geometry_of(const Sensor& sensor, SensorType type) {
  check_type(sensor, type);
  SensorGeometry geometry{.is_pyramid = type == SensorType::pyramid};
  if (geometry.is_pyramid && sensor.type != type) {
    geometry.dimensions = 1;
    geometry.notes.emplace_back("its 4 sides are a placeholder");
  }
  geometry.subapertures = sensor.slope_count() / geometry.dimensions;
  if (sensor.type == SensorType::shack_hartmann) place_windows(geometry, sensor);
  if (is_normalised(sensor.type)) place_pixels(geometry, sensor);
  return geometry;
}

}  // namespace

std::vector<SensorGeometry> sensor_geometries(const System& system, const std::vector<std::string>& stated_types) {
  std::map<std::string, SensorType> types;
  for (const std::string& statement : stated_types) {
    const std::size_t sign = statement.rfind('=');
    const std::string name = statement.substr(0, sign);
    const std::string type = sign == std::string::npos ? "" : statement.substr(sign + 1);
    if (type != "shack-hartmann" && type != "pyramid")
      throw InputError("--sensor-type: found \"" + statement + "\", but needs NAME=shack-hartmann or NAME=pyramid");
    if (std::ranges::count(system.sensors, name, &Sensor::name) == 0) {
      throw InputError("--sensor-type: the recording has no sensor \"" + name + "\"",
                       "its recording.json has the names");
    }
    if (!types.emplace(name, type == "pyramid" ? SensorType::pyramid : SensorType::shack_hartmann).second)
      throw InputError("--sensor-type: \"" + name + "\" is given twice");
  }
  return mapped(system.sensors, [&](const Sensor& sensor) {
    return geometry_of(sensor, types.contains(sensor.name) ? types[sensor.name] : sensor.type);
  });
}

std::vector<float> mask_of(const SensorGeometry& geometry) {
  std::vector<float> mask(geometry.mask_side * geometry.mask_side, -1);
  for (std::size_t i = 0; i < geometry.cells.size(); ++i) mask[geometry.cells[i]] = static_cast<float>(i);
  return mask;
}

}  // namespace tau0::aot
