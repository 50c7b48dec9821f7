// The geometry of an adaptive-optics system: all that stays fixed for the life of a loop.
#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "rtc/model/kinds.hpp"
#include "rtc/model/plugin.hpp"
#include "rtc/model/readout.hpp"

namespace tau0 {

struct Point {
  std::int32_t x = 0;
  std::int32_t y = 0;

  bool operator==(const Point&) const = default;
};

struct Sensor {
  std::string name;
  SensorType type = SensorType::shack_hartmann;
  PixelType pixel_type = PixelType::u16;
  std::uint32_t width = 0;  ///< A `slopes` sensor is one row of f32 pixels.
  std::uint32_t height = 0;
  std::uint32_t window = 1;  ///< The side of a Shack-Hartmann subaperture; 1 for the other types.
  /// In slope order: a Shack-Hartmann window's first pixel, a position within each pupil image, or a pixel.
  std::vector<Point> subapertures;
  std::array<Point, 4> pupils{};  ///< The first pixel of a pyramid's A, B, C and D; zero for the other types.
  std::uint32_t frame_offset = 0;
  Centroider centroider = Centroider::centre_of_gravity;
  std::uint32_t max_shift = 0;     ///< The search range of a correlation, in pixels; less than half the window.
  std::optional<Readout> readout;  ///< Without one, the camera sends the image as it is.
  std::vector<std::uint32_t> background_pixels;  ///< The unlit ones whose mean is taken from each frame, if any.
  std::uint32_t rate_divisor = 1;                ///< It sends a frame for so many of the loop's.
  bool is_optional = false;                      ///< The loop goes on while it is dark or silent.
  bool is_truth = false;                         ///< Its mean slopes move the other sensors' references.

  bool operator==(const Sensor&) const = default;
  [[nodiscard]] bool is_slow() const noexcept { return rate_divisor > 1; }
  [[nodiscard]] bool has_filter() const noexcept { return is_slow() && !is_normalised(type); }
  [[nodiscard]] std::size_t pixel_count() const noexcept { return std::size_t{width} * height; }
  [[nodiscard]] std::size_t window_pixels() const noexcept { return std::size_t{window} * window; }
  [[nodiscard]] std::size_t row_bytes() const noexcept { return std::size_t{width} * size_of(pixel_type); }
  [[nodiscard]] std::size_t frame_bytes() const noexcept { return row_bytes() * height; }
  // What the camera sends, and a transport carries.
  [[nodiscard]] Packing packing() const noexcept { return readout ? readout->packing : Packing::none; }
  [[nodiscard]] std::uint32_t raw_width() const noexcept { return readout ? readout->width : width; }
  [[nodiscard]] std::uint32_t raw_rows() const noexcept { return readout ? readout->rows() : height; }
  [[nodiscard]] std::size_t raw_bytes() const noexcept {
    if (!readout) return frame_bytes();
    const PackedGroup group = group_of(readout->packing);
    return std::size_t{readout->pixels} / group.pixels * (group.bytes > 0 ? group.bytes : size_of(pixel_type));
  }
  /// How many raw rows must have arrived for this pixel of the image.
  [[nodiscard]] std::uint32_t rows_for(std::size_t pixel) const noexcept {
    return readout ? readout->rows_for(readout->raw_pixel(pixel, width))
                   : static_cast<std::uint32_t>(pixel / width) + 1;
  }
  [[nodiscard]] bool has_pixel_map() const noexcept { return readout && !readout->map.empty(); }

  [[nodiscard]] std::span<const Point> used_pupils() const noexcept {
    return std::span(pupils).first(type == SensorType::pyramid ? 4 : 1);
  }
  [[nodiscard]] std::size_t slope_count() const noexcept { return subapertures.size() * (has_two_axes(type) ? 2 : 1); }
  /// The shape of a spot array with `size` values: one image for all subapertures, or one for each.
  [[nodiscard]] std::vector<std::size_t> spot_shape(std::size_t size) const {
    if (size == window_pixels()) return {window, window};
    return {subapertures.size(), window, window};
  }
};

struct Mirror {
  std::string name;
  std::uint32_t actuators = 0;
  bool removes_piston = false;
  std::optional<std::size_t> offloaded_mirror;  ///< The mirror that is offloaded onto this one.
  bool keeps_shape = false;                     ///< The supervisor does not park it.
  std::vector<Point> sites;                     ///< Each actuator's cell on its grid; empty without one.
  Point grid_size;

  bool operator==(const Mirror&) const = default;
};

/// A run of modes that an operator closes, opens and tunes together.
struct ModeBlock {
  std::string name;
  std::uint32_t first = 0;
  std::uint32_t count = 0;

  bool operator==(const ModeBlock&) const = default;
};

/// One of the shapes that are summed into a mirror's base.
struct OffsetChannel {
  std::string name;
  std::size_t mirror = 0;

  bool operator==(const OffsetChannel&) const = default;
};

struct System {
  std::vector<Sensor> sensors;
  std::vector<Mirror> mirrors;
  Precision precision = Precision::f32;
  double tolerance = 1e-3;  ///< Of a compressed matrix: the relative error of R·s.
  double rate_hz = 1000;
  std::chrono::microseconds frame_timeout{100'000};
  double max_skew = 0.75;  ///< In periods, between the starts of the sensors' frames of one number; 0 for any.
  std::size_t max_disturbance_rows = 0;  ///< A GPU needs to know before its kernel starts.
  bool allows_polc = false;              ///< Whether POLC may be turned on; likewise.
  bool allows_predictor = false;         ///< Likewise, in a very large system.
  std::uint32_t modes = 0;               ///< 0 for zonal control, where the matrix gives actuators.
  std::vector<ModeBlock> blocks;
  std::vector<OffsetChannel> offsets;
  std::vector<Plugin> plugins;

  [[nodiscard]] bool has_filter_plugin() const noexcept {
    return std::ranges::any_of(plugins, [](const Plugin& plugin) { return !plugin.sensor; });
  }

  [[nodiscard]] double rate_of(std::size_t sensor) const noexcept { return rate_hz / sensors[sensor].rate_divisor; }
  [[nodiscard]] std::size_t first_at_full_rate() const noexcept {
    return static_cast<std::size_t>(std::ranges::find(sensors, 1U, &Sensor::rate_divisor) - sensors.begin());
  }
  [[nodiscard]] bool has_slow_or_optional_sensor() const noexcept {
    return std::ranges::any_of(sensors, [](const Sensor& sensor) { return sensor.is_slow() || sensor.is_optional; });
  }

  /// The matrix's rows, which the filter works on: the modes, or else the actuators.
  [[nodiscard]] std::size_t output_count() const noexcept { return modes > 0 ? modes : actuator_count(); }
  /// For what knows only the matrix: a zonal system whose actuators are this one's outputs.
  [[nodiscard]] System as_zonal() const {
    System zonal = *this;
    if (modes > 0) zonal.mirrors = {{"modes", modes}};
    zonal.modes = 0;
    zonal.blocks.clear();
    zonal.offsets.clear();
    zonal.plugins.clear();
    return zonal;
  }
  [[nodiscard]] std::size_t slope_count() const noexcept { return first_slope(sensors.size()); }
  /// Where a sensor's part of the slope vector begins.
  [[nodiscard]] std::size_t first_slope(std::size_t sensor) const noexcept {
    std::size_t count = 0;
    for (std::size_t s = 0; s < sensor; ++s) count += sensors[s].slope_count();
    return count;
  }
  [[nodiscard]] std::size_t actuator_count() const noexcept { return first_actuator(mirrors.size()); }
  /// Where a mirror's part of a command begins.
  [[nodiscard]] std::size_t first_actuator(std::size_t mirror) const noexcept {
    std::size_t count = 0;
    for (std::size_t m = 0; m < mirror; ++m) count += mirrors[m].actuators;
    return count;
  }
  template <class Value>
  [[nodiscard]] std::span<Value> part_of(std::size_t mirror, std::span<Value> command) const noexcept {
    return command.subspan(first_actuator(mirror), mirrors[mirror].actuators);
  }
};

}  // namespace tau0
