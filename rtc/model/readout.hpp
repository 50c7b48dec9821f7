// How a camera's raw frame holds its image: packed, behind a header, or out of order. docs/cameras.md has the formats.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

#include "rtc/base/device_code.hpp"

namespace tau0 {

enum class Packing : std::uint8_t { none, mono10p, mono12p, mono10_packed, mono12_packed };
constexpr std::array<std::string_view, 5> packing_names{"none", "Mono10p", "Mono12p", "Mono10Packed", "Mono12Packed"};

/// The fewest pixels that fill whole bytes.
struct PackedGroup {
  std::uint32_t pixels = 1;
  std::uint32_t bytes = 0;  ///< These two are 0 without packing.
  std::uint32_t pixel_bits = 0;
};

constexpr PackedGroup group_of(Packing packing) noexcept {
  switch (packing) {
    case Packing::mono10p: return {4, 5, 10};
    case Packing::mono10_packed: return {2, 3, 10};
    case Packing::mono12p:
    case Packing::mono12_packed: return {2, 3, 12};
    case Packing::none: break;
  }
  return {};
}

/// Raw pixels are numbered in the order of their arrival.
struct Readout {
  Packing packing = Packing::none;
  std::uint32_t width = 0;
  std::uint32_t pixels = 0;         ///< Whole groups, but the last row may be short.
  std::uint32_t header_pixels = 0;  ///< Without a map: the image's first raw pixel.
  std::vector<std::uint32_t> map;   ///< Empty, or each image pixel's raw one.

  bool operator==(const Readout&) const = default;
  [[nodiscard]] std::uint32_t rows() const noexcept { return divide_up(pixels, width); }
  [[nodiscard]] bool is_rectangle() const noexcept { return pixels % width == 0; }

  [[nodiscard]] std::size_t raw_pixel(std::size_t image_pixel, std::uint32_t image_width) const noexcept {
    return map.empty() ? header_pixels + image_pixel / image_width * width + image_pixel % image_width
                       : map[image_pixel];
  }

  // A frame ring counts rows as equal shares of the frame's bytes. These two follow it, and keep groups whole.
  [[nodiscard]] std::size_t pixels_in(std::uint32_t first_rows) const noexcept {
    const std::size_t group = group_of(packing).pixels;
    return pixels / group * first_rows / rows() * group;
  }
  /// How many must have arrived for this pixel.
  [[nodiscard]] std::uint32_t rows_for(std::size_t raw) const noexcept {
    const std::size_t group = group_of(packing).pixels;
    return static_cast<std::uint32_t>(divide_up((raw / group + 1) * rows(), pixels / group));
  }
};

}  // namespace tau0
