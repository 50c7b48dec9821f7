// Writes 8-bit pictures as PNG. A file appears whole or not at all.
#pragma once

#include <cstdint>
#include <filesystem>
#include <span>

namespace tau0 {

struct Rgb {
  std::uint8_t red = 0;
  std::uint8_t green = 0;
  std::uint8_t blue = 0;
};

/// The pixels are whole rows of this width, the top one first.
void write_png(const std::filesystem::path& path, std::size_t width, std::span<const Rgb> colours);

}  // namespace tau0
