#include "rtc/formats/config/geometry.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "rtc/base/error.hpp"
#include "rtc/base/ranges.hpp"
#include "rtc/formats/config/arrays.hpp"
#include "rtc/formats/config/readers.hpp"
#include "rtc/realtime/rings/frame_ring.hpp"

namespace tau0 {
namespace {

static_assert(max_frame_side <= max_frame_rows);
constexpr std::int64_t max_subapertures = 1 << 24;  // Up to here an f32 counts the lit ones exactly.

std::vector<Point> all_cells(std::size_t width, std::size_t height) {
  return to_points(indices_below(width * height), width);
}

/// Takes doubles, because a position far off the detector need not fit an integer.
Point on_detector(const JsonNode& node, const Sensor& sensor, double x, double y, const char* what, std::size_t index) {
  if (x < 0 || y < 0 || x + sensor.window > sensor.width || y + sensor.window > sensor.height) {
    const std::string place = sensor.window == 1 ? fmt::format("is at x {}, y {}", x, y)
                                                 : fmt::format("covers x {} to {} and y {} to {}", x,
                                                               x + sensor.window - 1, y, y + sensor.window - 1);
    node.fail(fmt::format("{} {} {}, which is off the detector: it needs x 0 to {} and y 0 to {}", what, index, place,
                          sensor.width - 1, sensor.height - 1));
  }
  return {static_cast<std::int32_t>(x), static_cast<std::int32_t>(y)};
}

void read_grid(const JsonNode& grid, Sensor& sensor) {
  const auto count = grid.at("count").items(2, 2);
  const auto columns = static_cast<std::size_t>(count[0].whole(1, sensor.width));
  const auto rows = static_cast<std::size_t>(count[1].whole(1, sensor.height));
  std::array<double, 2> origin{};
  grid.read("origin", origin);
  std::array<double, 2> pitch{};
  const auto stated = grid.find("pitch");
  if (stated && !stated->is_number()) {
    grid.read("pitch", pitch);
  } else {
    pitch.fill(stated ? stated->number() : sensor.window);
  }
  const auto valid = grid.find("valid");
  const std::vector<Point> cells =
      valid ? read_valid_points(*valid, *open_array(*valid, {{rows, columns}, "the grid's y × x"}), columns)
            : all_cells(columns, rows);
  for (const Point& cell : cells) {
    sensor.subapertures.push_back(on_detector(grid, sensor, std::floor(origin[0] + cell.x * pitch[0] + 0.5),
                                              std::floor(origin[1] + cell.y * pitch[1] + 0.5), "window",
                                              sensor.subapertures.size()));
  }
}

void read_corners(const JsonNode& node, Sensor& sensor) {
  const auto file = node.array();
  const std::size_t count = size_of(file->shape()) / 2;
  if (count > max_subapertures || !has_shape(*file, {count, 2})) {
    node.fail(fmt::format("{} is {}, but needs to be N × 2 (x then y of each window's first pixel)", file->name(),
                          describe(file->shape())),
              has_shape(*file, {2, count}) ? "it looks transposed" : "");
  }
  const std::vector<float> values = read_finite(node, *file);
  for (std::size_t i = 0; i < count; ++i) {
    const double x = values[2 * i];
    const double y = values[2 * i + 1];
    if (x != std::floor(x) || y != std::floor(y)) {
      node.fail(fmt::format("{} has ({:g}, {:g}) in row {}, but needs whole pixels", file->name(), x, y, i),
                "a row is a window's first pixel, not the centre of its spot");
    }
    sensor.subapertures.push_back(on_detector(node, sensor, x, y, "window", i));
  }
}

void read_subapertures(const JsonNode& node, Sensor& sensor) {
  sensor.window = static_cast<std::uint32_t>(node.at("window").whole(1, std::min(sensor.width, sensor.height)));
  const auto grid = node.find("grid");
  const auto corners = node.find("corners");
  if (grid.has_value() == corners.has_value()) {
    node.fail(fmt::format(R"(has {} of "grid" and "corners", but needs one)", grid ? "both" : "neither"));
  }
  if (grid) read_grid(*grid, sensor);
  if (corners) read_corners(*corners, sensor);
  if (sensor.subapertures.size() > max_subapertures) {
    node.fail(fmt::format("has {} windows, but may have {}", sensor.subapertures.size(), max_subapertures));
  }
  read_centroider(node, sensor);
}

void read_pupils(const JsonNode& node, Sensor& sensor) {
  const JsonNode valid = node.at("valid");
  const auto file = valid.array();
  const Shape shape = file->shape().size() == 2 ? file->shape() : squeezed(file->shape());
  if (shape.size() != 2) {
    valid.fail(fmt::format("{} is {}, but needs two axes (one pupil's y × x)", file->name(), describe(file->shape())));
  }
  sensor.subapertures = read_valid_points(valid, *file, shape[1]);

  const auto pupils = node.at("pupils").items(4, 4);
  for (std::size_t p = 0; p < pupils.size(); ++p) {
    const auto [x, y] = pupils[p].as<std::array<std::int32_t, 2>>();
    const Point first = sensor.pupils.at(p) = {x, y};
    for (std::size_t i = 0; i < sensor.subapertures.size(); ++i) {
      on_detector(pupils[p], sensor, first.x + sensor.subapertures[i].x, first.y + sensor.subapertures[i].y,
                  "valid pixel", i);
    }
  }
}

void read_detector(const JsonNode& node, Sensor& sensor) {
  sensor.height = 1;
  node.read(has_pixels(sensor.type) ? "width" : "count", sensor.width);
  node.read("height", sensor.height);
  if (sensor.pixel_count() > max_frame_pixels) {
    node.fail(fmt::format("width × height is {} pixels, but a frame's memory is limited to {}", sensor.pixel_count(),
                          max_frame_pixels));
  }
  if (!has_pixels(sensor.type)) sensor.pixel_type = PixelType::f32;
  node.read("pixel_type", sensor.pixel_type, pixel_type_names);
  if (!has_pixels(sensor.type) && sensor.pixel_type != PixelType::f32)
    node.at("pixel_type").expected(R"("f32" for slopes)");
}

/// A third of 1000 Hz may be written as 333.3.
std::uint32_t read_rate_divisor(const JsonNode& node, double loop_rate_hz) {
  const double ratio = loop_rate_hz / node.number();
  const double divisor = std::round(ratio);
  if (ratio < 1 - 1e-9) {
    node.fail(fmt::format("{:g} Hz is above the loop's {:g} Hz", node.number(), loop_rate_hz),
              "the rate_hz at the top is that of the fastest sensor");
  }
  if (divisor > max_rate_divisor)
    node.fail(fmt::format("{:g} Hz is less than 1/{} of the loop's rate", node.number(), max_rate_divisor));
  if (std::abs(ratio / divisor - 1) > 2e-4) {
    node.fail(fmt::format("{:g} Hz does not divide the loop's {:g} Hz", node.number(), loop_rate_hz),
              fmt::format("the nearest rates that do are {:.5g} and {:.5g} Hz", loop_rate_hz / std::ceil(ratio),
                          loop_rate_hz / std::floor(ratio)));
  }
  return static_cast<std::uint32_t>(divisor);
}

}  // namespace

std::vector<std::size_t> read_valid_cells(ArrayFile& file) {
  if (size_of(file.shape()) > max_frame_pixels)
    throw InputError(fmt::format("{} is larger than any detector", file.name()));
  const std::vector<float> cells = file.read_all<float>();
  std::vector<std::size_t> order = indices_below(cells.size());
  std::erase_if(order, [&](std::size_t cell) { return std::isnan(cells[cell]) || cells[cell] == -1; });
  const auto is_zero = [&](std::size_t cell) { return cells[cell] == 0; };
  // An index map that counts from 0 has it once. In any other map it marks the unused cells.
  const bool counts_from_0 = std::ranges::count_if(order, is_zero) == 1;
  const auto positive = std::ranges::find_if(cells, [](float value) { return value > 0 && std::isfinite(value); });
  const bool is_mask = positive != cells.end() && std::ranges::all_of(cells, [&](float value) {
                         return value == 0 || value == *positive || std::isnan(value);
                       });
  if (is_mask || !counts_from_0) std::erase_if(order, is_zero);
  if (is_mask) return order;
  if (order.empty()) throw InputError(file.name() + " marks nothing as valid, but at least one cell must be");

  std::vector<std::size_t> mapped(order.size(), cells.size());
  for (const std::size_t cell : order) {
    const float index = counts_from_0 ? cells[cell] : cells[cell] - 1;
    const bool is_index = index >= 0 && index < static_cast<float>(mapped.size()) && index == std::floor(index);
    if (!is_index || mapped[static_cast<std::size_t>(index)] != cells.size()) {
      throw InputError(
          fmt::format("{} is neither a mask nor an index map: it has {}{} at {}", file.name(),
                      is_index ? "a second " : "", cells[cell], describe_position(file.shape(), cell)),
          "a mask holds 0 and one positive value; an index map holds each of 0 to N−1 once and −1 elsewhere, or "
          "each of 1 to N and 0 elsewhere; NaN marks an unused cell in either");
    }
    mapped[static_cast<std::size_t>(index)] = cell;
  }
  return mapped;
}

std::vector<Point> to_points(const std::vector<std::size_t>& cells, std::size_t width) {
  return mapped(cells, [&](std::size_t cell) {
    return Point{static_cast<std::int32_t>(cell % width), static_cast<std::int32_t>(cell / width)};
  });
}

std::vector<Point> read_valid_points(const JsonNode& node, ArrayFile& file, std::size_t width) {
  return to_points(with_context(node.where(), [&] { return read_valid_cells(file); }), width);
}

Sensor read_sensor(const JsonNode& node, double loop_rate_hz) {
  Sensor sensor{.name = node.at("name").text(), .type = node.at("type").choice<SensorType>(sensor_type_names)};
  node.read("frame_offset", sensor.frame_offset);
  if (const auto rate = node.find("rate_hz")) sensor.rate_divisor = read_rate_divisor(*rate, loop_rate_hz);
  sensor.is_optional = sensor.is_truth = node.find("truth").has_value();
  node.read("optional", sensor.is_optional);
  read_detector(node, sensor);
  sensor.readout = read_readout(node, sensor);
  switch (sensor.type) {
    case SensorType::shack_hartmann: read_subapertures(node, sensor); break;
    case SensorType::pyramid: read_pupils(node, sensor); break;
    case SensorType::pixels: {
      const JsonNode valid = node.at("valid");
      const auto file = open_array(valid, {{sensor.height, sensor.width}, "height × width"});
      sensor.subapertures = read_valid_points(valid, *file, sensor.width);
      break;
    }
    case SensorType::slopes: sensor.subapertures = all_cells(sensor.width, 1); break;
  }
  if (const auto background = node.find("background")) sensor.background_pixels = read_background(*background, sensor);
  return sensor;
}

}  // namespace tau0
