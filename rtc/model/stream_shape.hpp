// What the two ends of a stream of frames or commands must agree on.
#pragma once

#include <cstdint>
#include <string>

#include "rtc/model/system.hpp"

namespace tau0 {

/// Commands are one row of f32. The fields may come from another process, and have any value.
struct StreamShape {
  enum class Content : std::uint32_t { none = 0, frames = 1, commands = 2 };

  Content content{};
  std::uint32_t pixel_type = 0;
  std::uint32_t width = 0;
  std::uint32_t height = 0;

  /// Packed pixels travel as bytes.
  static StreamShape of(const Sensor& sensor) {
    const PixelType type = sensor.packing() == Packing::none ? sensor.pixel_type : PixelType::u8;
    const auto width = static_cast<std::uint32_t>(sensor.raw_bytes() / sensor.raw_rows() / size_of(type));
    return {Content::frames, static_cast<std::uint32_t>(type), width, sensor.raw_rows()};
  }
  static StreamShape of(const Mirror& mirror) {
    return {Content::commands, static_cast<std::uint32_t>(PixelType::f32), mirror.actuators, 1};
  }

  bool operator==(const StreamShape&) const = default;

  [[nodiscard]] std::string describe() const {
    std::string text = content == Content::commands ? "commands for " : "frames of ";
    text += std::to_string(width);
    if (content == Content::commands) return text + " actuators";
    text.append(" × ").append(std::to_string(height)).append(" ");
    return text.append(pixel_type < pixel_type_names.size() ? pixel_type_names.at(pixel_type) : "unknown") + " pixels";
  }
};

}  // namespace tau0
