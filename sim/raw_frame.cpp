#include "sim/raw_frame.hpp"

#include <cstring>

namespace tau0::sim {
namespace {

/// The "p" formats are one stream of bits, from the lowest on. In the others, each pixel of a pair has a byte for its
/// high bits, and half of the byte between for the rest.
void pack_pixels(Packing packing, std::span<const std::uint16_t> pixels, std::span<std::byte> raw) {
  const std::uint32_t bits = group_of(packing).pixel_bits;
  const bool is_stream = packing == Packing::mono10p || packing == Packing::mono12p;
  const auto put = [&](std::size_t at, std::uint32_t value) { raw[at] |= static_cast<std::byte>(value); };
  std::ranges::fill(raw, std::byte{});
  for (std::size_t i = 0; i < pixels.size(); ++i) {
    const std::uint32_t value = std::min<std::uint32_t>(pixels[i], (1U << bits) - 1);
    if (is_stream) {
      put(i * bits / 8, value << i * bits % 8);
      put(i * bits / 8 + 1, value << i * bits % 8 >> 8);
    } else {
      put(i / 2 * 3 + i % 2 * 2, value >> (bits - 8));
      put(i / 2 * 3 + 1, value % (1U << (bits - 8)) << i % 2 * 4);
    }
  }
}

}  // namespace

void make_raw_frame(const Sensor& sensor, std::span<const std::byte> image, std::uint32_t frame,
                    std::vector<std::byte>& raw) {
  const Readout& readout = *sensor.readout;
  raw.resize(sensor.raw_bytes());
  with_pixel_type(sensor.pixel_type, [&]<class Pixel>(Pixel) {
    std::vector<Pixel> pixels(readout.pixels, static_cast<Pixel>(frame % 128));
    for (std::size_t i = 0; i < sensor.pixel_count(); ++i)
      std::memcpy(&pixels[readout.raw_pixel(i, sensor.width)], &image[i * sizeof(Pixel)], sizeof(Pixel));
    if constexpr (std::is_same_v<Pixel, std::uint16_t>) {
      if (readout.packing != Packing::none) return pack_pixels(readout.packing, pixels, raw);
    }
    std::memcpy(raw.data(), pixels.data(), raw.size());
  });
}

}  // namespace tau0::sim
