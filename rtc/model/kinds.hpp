// The kinds of sensor, pixel, matrix and loop that tau0 knows, with the names that users write for them.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "rtc/base/device_code.hpp"

namespace tau0 {

constexpr std::uint32_t max_sensors = 32;
constexpr std::uint32_t max_mirrors = 32;
/// How many frames a control law can look back: the highest order of a filter, and the longest delay.
constexpr std::uint32_t history_depth = 8;
/// The side of a window, for any centroider but the centre of gravity.
constexpr std::uint32_t max_held_window = 32;

enum class SensorType : std::uint8_t { shack_hartmann, pyramid, pixels, slopes };
enum class Centroider : std::uint8_t { centre_of_gravity, weighted, brightest, correlation };
enum class PixelType : std::uint8_t { u8, u16, i16, f32 };
enum class Precision : std::uint8_t { f32, f16 };
enum class LoopMode : std::uint8_t {
  open,         ///< The state is zero and the mirrors get their base.
  closed,       ///< The control law runs.
  hold,         ///< The state is frozen.
  parked,       ///< The engine sends nothing, because the supervisor has the mirrors.
  reconstruct,  ///< The engine stops before the control law and emits R·s, which is not for a mirror.
};

constexpr std::array<std::string_view, 4> sensor_type_names{"shack-hartmann", "pyramid", "pixels", "slopes"};
constexpr std::array<std::string_view, 4> centroider_names{"centre-of-gravity", "weighted", "brightest", "correlation"};
constexpr std::array<std::string_view, 4> pixel_type_names{"u8", "u16", "i16", "f32"};
constexpr std::array<std::string_view, 2> precision_names{"f32", "f16"};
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

constexpr std::uint32_t size_of(PixelType type) noexcept {
  if (type == PixelType::u8) return 1;
  return type == PixelType::f32 ? 4 : 2;
}
constexpr std::uint32_t size_of(Precision precision) noexcept {
  return precision == Precision::f32 ? 4 : 2;
}

/// Whether each subaperture gives an x and a y slope, or one value.
constexpr bool has_two_axes(SensorType type) noexcept {
  return type == SensorType::shack_hartmann || type == SensorType::pyramid;
}

/// Whether it needs a picture of the spot: as weights, or as a template.
constexpr bool uses_spot(Centroider centroider) noexcept {
  return centroider == Centroider::weighted || centroider == Centroider::correlation;
}

/// Whether the slopes are divided by the frame's mean flux, which is known only after the last pixel.
constexpr bool is_normalised(SensorType type) noexcept {
  return type == SensorType::pyramid || type == SensorType::pixels;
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
