#include "rtc/formats/aot/sensor_form.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "rtc/base/error.hpp"

namespace tau0::aot {
namespace {

constexpr std::size_t most_mask_side = 4096;  // Up to here an f32 holds each index exactly.

/// The grid line of each coordinate that some window has.
using Lines = std::map<std::int32_t, std::int32_t>;

struct Grid {
  std::array<Lines, 2> axes;
  double pitch = 0;
  double error_pixels = 0;  ///< The most that a window lies off its place.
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
  double sum = 0;
  for (const double gap : gaps) sum += gap;
  return sum / static_cast<double>(gaps.size());
}

/// AOT's grid has one pitch for both axes. Windows that overlap by half or more are not taken for neighbours, or any
/// scatter would pass for a fine grid.
std::optional<Grid> fit_grid(const Sensor& sensor) {
  Grid grid;
  for (const Point& subaperture : sensor.subapertures) grid.axes[0][subaperture.x] = grid.axes[1][subaperture.y] = 0;
  const double gap = usual_gap(grid, sensor.window);
  if (2 * gap <= sensor.window) return std::nullopt;
  double pixels = 0;
  double steps = 0;
  for (Lines& lines : grid.axes) {
    for (auto line = std::next(lines.begin()); line != lines.end(); ++line) {
      const auto& [place, number] = *std::prev(line);
      line->second = number + static_cast<std::int32_t>(std::lround((line->first - place) / gap));
    }
    pixels += lines.rbegin()->first - lines.begin()->first;
    steps += lines.rbegin()->second;
  }
  grid.pitch = steps > 0 ? pixels / steps : gap;
  for (const Lines& lines : grid.axes) {
    for (const auto& [place, number] : lines)
      grid.error_pixels = std::max(grid.error_pixels, std::abs(place - lines.begin()->first - number * grid.pitch));
  }
  if (grid.error_pixels > std::min(1.0, grid.pitch / 4)) return std::nullopt;
  return grid;
}

/// False if two share a cell, or if the mask would be too large.
bool set_mask(SensorForm& form, const std::vector<Point>& places) {
  std::size_t side = 0;
  for (const Point& place : places) side = std::max(side, static_cast<std::size_t>(std::max(place.x, place.y)) + 1);
  if (side > most_mask_side) return false;
  std::vector<bool> is_taken(side * side);
  std::vector<std::size_t> cells;
  for (const Point& place : places) {
    const std::size_t cell = static_cast<std::size_t>(place.y) * side + static_cast<std::size_t>(place.x);
    if (is_taken[cell]) return false;
    is_taken[cell] = true;
    cells.push_back(cell);
  }
  form.mask_side = side;
  form.cells = std::move(cells);
  return true;
}

void add_offset(SensorForm& form, double x, double y) {
  form.x_offsets.push_back(x);
  form.y_offsets.push_back(y);
}

bool set_grid(SensorForm& form, const Sensor& sensor, const Grid& grid) {
  std::vector<Point> places;
  places.reserve(sensor.subapertures.size());
  for (const Point& subaperture : sensor.subapertures)
    places.push_back({grid.axes[0].at(subaperture.x), grid.axes[1].at(subaperture.y)});
  if (!set_mask(form, places)) return false;
  const double margin = (grid.pitch - sensor.window) / 2;  // So that a cell and its window have the same centre.
  add_offset(form, grid.axes[0].begin()->first - margin, grid.axes[1].begin()->first - margin);
  form.subaperture_size = grid.pitch;
  if (grid.error_pixels > 0)
    form.notes.push_back(fmt::format("its windows lie up to {:.2g} pixels off the mask", grid.error_pixels));
  return true;
}

void place_windows(SensorForm& form, const Sensor& sensor) {
  if (const auto grid = fit_grid(sensor); grid && set_grid(form, sensor, *grid)) return;
  for (const Point& subaperture : sensor.subapertures) add_offset(form, subaperture.x, subaperture.y);
  form.subaperture_size = sensor.window;
  form.notes.emplace_back("its windows lie on no square grid, so it has no mask, and an offset for each window");
}

void place_pixels(SensorForm& form, const Sensor& sensor) {
  form.subaperture_size = 1;
  if (!set_mask(form, sensor.subapertures)) {
    form.notes.push_back(fmt::format("it has no mask, since its pixels fit none of up to {0} x {0}", most_mask_side));
    return;
  }
  for (std::size_t p = 0; p < (sensor.type == SensorType::pyramid ? sensor.pupils.size() : 1); ++p)
    add_offset(form, sensor.pupils.at(p).x, sensor.pupils.at(p).y);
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

SensorForm form_of(const Sensor& sensor, SensorType type) {
  check_type(sensor, type);
  SensorForm form{.is_pyramid = type == SensorType::pyramid};
  if (form.is_pyramid && sensor.type != type) {
    form.dimensions = 1;
    form.notes.emplace_back("its 4 sides are a placeholder");
  }
  form.subapertures = sensor.slope_count() / form.dimensions;
  if (sensor.type == SensorType::shack_hartmann) place_windows(form, sensor);
  if (is_normalised(sensor.type)) place_pixels(form, sensor);
  return form;
}

}  // namespace

std::vector<SensorForm> forms_of(const System& system, const std::vector<std::string>& stated_types) {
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
  std::vector<SensorForm> forms;
  forms.reserve(system.sensors.size());
  for (const Sensor& sensor : system.sensors)
    forms.push_back(form_of(sensor, types.contains(sensor.name) ? types[sensor.name] : sensor.type));
  return forms;
}

std::vector<float> mask_of(const SensorForm& form) {
  std::vector<float> mask(form.mask_side * form.mask_side, -1);
  for (std::size_t i = 0; i < form.cells.size(); ++i) mask[form.cells[i]] = static_cast<float>(i);
  return mask;
}

}  // namespace tau0::aot
