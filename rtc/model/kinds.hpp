// The kinds of sensor, pixel, matrix and loop that tau0 knows, with the names that users write for them.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "rtc/base/device_code.hpp"

namespace tau0 {

constexpr std::uint32_t max_sensors = 32;
constexpr std::uint32_t max_mirrors = 32;
constexpr std::uint32_t max_blocks = 32;
constexpr std::uint32_t max_offsets = 32;
constexpr std::uint32_t max_rate_divisor = 100'000;
constexpr std::uint32_t neighbour_sides = 4;  ///< Of an actuator on a grid.
constexpr int max_frame_side = 65535;
constexpr int max_frame_pixels = 1 << 26;
/// How many past frames a control law keeps: the highest order of an IIR filter, and the longest POLC delay.
constexpr std::uint32_t history_depth = 8;
/// How many past frames a predictor weighs, from how many sources for each output, and its most states.
constexpr std::uint32_t predictor_depth = 16;
constexpr std::uint32_t max_predictor_sources = 320;
constexpr std::uint32_t max_predictor_states = 128;
/// The largest side of a subaperture for the centroiders that hold all of its pixels at once: all but the CoG.
constexpr std::uint32_t max_held_window = 32;
/// The least side on which a spot has a shape, to correlate with or to match.
constexpr std::uint32_t least_matched_window = 3;
/// Their mean has a 32nd of a pixel's noise, and takes about a microsecond.
constexpr std::uint32_t max_background_pixels = 1024;

enum class SensorType : std::uint8_t { shack_hartmann, pyramid, pixels, slopes };
enum class Centroider : std::uint8_t { centre_of_gravity, weighted, brightest, correlation, matched_filter };
enum class PixelType : std::uint8_t { u8, u16, i16, f32 };
/// A `compressed` matrix has entries of one of the other two.
enum class Precision : std::uint8_t { f32, f16, compressed };
enum class LoopMode : std::uint8_t {
  open,         ///< The state is zero and the mirrors get their base.
  closed,       ///< The control law runs.
  hold,         ///< The state is frozen.
  parked,       ///< The engine sends nothing, because the supervisor has the mirrors.
  reconstruct,  ///< The engine stops before the control law and emits R·s, which is not for a mirror.
};

constexpr std::array<std::string_view, 4> sensor_type_names{"shack-hartmann", "pyramid", "pixels", "slopes"};
constexpr std::array<std::string_view, 5> centroider_names{"centre-of-gravity", "weighted", "brightest", "correlation",
                                                           "matched-filter"};
constexpr std::array<std::string_view, 4> pixel_type_names{"u8", "u16", "i16", "f32"};
constexpr std::array<std::string_view, 3> precision_names{"f32", "f16", "compressed"};
constexpr std::array<std::string_view, 5> loop_mode_names{"open", "closed", "hold", "parked", "reconstruct"};

inline std::string_view name_of(LoopMode mode) {
  return loop_mode_names.at(static_cast<std::size_t>(mode));
}
inline std::string_view name_of(SensorType type) {
  return sensor_type_names.at(static_cast<std::size_t>(type));
}
inline std::string_view name_of(Centroider centroider) {
  return centroider_names.at(static_cast<std::size_t>(centroider));
}
inline std::string_view name_of(PixelType type) {
  return pixel_type_names.at(static_cast<std::size_t>(type));
}
inline std::string_view name_of(Precision precision) {
  return precision_names.at(static_cast<std::size_t>(precision));
}

/// The name must be one of these.
template <class Kind>
Kind kind_named(const auto& names, std::string_view name) {
  return static_cast<Kind>(std::find(names.begin(), names.end(), name) - names.begin());
}

// These are switches without a default, so that the compiler points to each of them for a new kind.
constexpr std::uint32_t size_of(PixelType type) noexcept {
  switch (type) {
    case PixelType::u8: return 1;
    case PixelType::u16:
    case PixelType::i16: return 2;
    case PixelType::f32: break;
  }
  return 4;
}
constexpr std::uint32_t size_of(Precision precision) noexcept {
  switch (precision) {
    case Precision::f16: return 2;
    case Precision::compressed:  // At the most.
    case Precision::f32: break;
  }
  return 4;
}

/// Whether each subaperture gives an x and a y slope, or one value.
constexpr bool has_two_axes(SensorType type) noexcept {
  switch (type) {
    case SensorType::shack_hartmann:
    case SensorType::pyramid: return true;
    case SensorType::pixels:
    case SensorType::slopes: break;
  }
  return false;
}

/// Whether the slopes are divided by the frame's mean flux, which is known only after the last pixel.
constexpr bool is_normalised(SensorType type) noexcept {
  switch (type) {
    case SensorType::pyramid:
    case SensorType::pixels: return true;
    case SensorType::shack_hartmann:
    case SensorType::slopes: break;
  }
  return false;
}

/// Whether it needs an image of the spot: as weights, as a template, or to match a filter to.
constexpr bool uses_spot(Centroider centroider) noexcept {
  switch (centroider) {
    case Centroider::weighted:
    case Centroider::correlation:
    case Centroider::matched_filter: return true;
    case Centroider::centre_of_gravity:
    case Centroider::brightest: break;
  }
  return false;
}

/// Whether its frames are images, which have a dark and a flat field.
constexpr bool has_pixels(SensorType type) noexcept {
  return type != SensorType::slopes;
}

/// Calls `action` with a zero of the C++ type that holds such a pixel.
template <class Action>
TAU0_DEVICE void with_pixel_type(PixelType type, Action action) {
  switch (type) {
    case PixelType::u8: return action(std::uint8_t{});
    case PixelType::u16: return action(std::uint16_t{});
    case PixelType::i16: return action(std::int16_t{});
    case PixelType::f32: return action(float{});
  }
}

}  // namespace tau0
