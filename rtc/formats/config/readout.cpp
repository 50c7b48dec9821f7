// Reads how a camera's raw frames hold its image.
#include <fmt/format.h>

#include <cmath>

#include "rtc/formats/config/arrays.hpp"
#include "rtc/formats/config/readers.hpp"
#include "rtc/model/endpoint.hpp"

namespace tau0 {
namespace {

constexpr std::size_t max_mapped_pixels = 1 << 24;  // Up to here an f32 holds each number exactly.

/// A GigE Vision camera's pixel format says it too.
Packing read_packing(const JsonNode& node, const Sensor& sensor) {
  Packing packing = Packing::none;
  const std::optional<JsonNode> stated = node.find_path("readout.packing");
  const std::optional<JsonNode> format = node.find_path("camera.pixel_format");
  if (format) {
    const auto named =
        kind_named<std::size_t>(packing_names, pixel_format_names.at(format->choice<std::size_t>(pixel_format_names)));
    packing = named < packing_names.size() ? static_cast<Packing>(named) : Packing::none;
    if (stated && stated->choice<Packing>(packing_names) != packing)
      stated->fail(fmt::format("camera.pixel_format is {}", format->text()), "remove one of the two");
  } else if (stated) {
    packing = stated->choice<Packing>(packing_names);
  }
  if (packing == Packing::none) return packing;
  if (sensor.pixel_type != PixelType::u16) {
    (stated ? stated : format)
        ->fail(
            fmt::format("packed pixels need a pixel_type of u16, but the sensor has {}", name_of(sensor.pixel_type)));
  }
  if (const auto swaps = node.find_path("camera.big_endian"); swaps && swaps->flag())
    swaps->fail("packed pixels have no byte order", "remove this key");
  return packing;
}

std::vector<std::uint32_t> read_pixel_map(const JsonNode& node, const Sensor& sensor, const Readout& readout) {
  if (readout.pixels > max_mapped_pixels)
    node.fail(
        fmt::format("the raw frame has {} pixels, but may have {} with a map", readout.pixels, max_mapped_pixels));
  if (size_of(node.array()->shape()) == readout.pixels && readout.pixels != sensor.pixel_count()) {
    node.fail(fmt::format("{} has a value for each raw pixel, but needs one for each pixel of the image", node.text()),
              "it seems to give each raw pixel's place in the image; tau0 needs the inverse");
  }
  const auto file = open_array(node, {{sensor.height, sensor.width}, "height × width"});
  const std::vector<float> numbers = read_finite(node, *file);
  const auto [least, most] = std::ranges::minmax(numbers);
  std::vector<bool> is_taken(readout.pixels);
  std::vector<std::uint32_t> map;
  for (const float number : numbers) {
    const auto refuse = [&](const std::string& cause, const char* hint) {
      node.fail(
          fmt::format("{} has {} at {}, {}", file->name(), number, describe_position(file->shape(), map.size()), cause),
          hint);
    };
    if (number < 0 || number >= static_cast<float>(readout.pixels) || number != std::floor(number)) {
      refuse(fmt::format("but the raw frame's pixels are numbered from 0 to {}", readout.pixels - 1),
             least >= 1 && most == static_cast<float>(readout.pixels)
                 ? "it seems to count from 1; subtract 1"
                 : "give the raw frame's size in readout.width and readout.height, in pixels and not in bytes");
    }
    const auto raw = static_cast<std::uint32_t>(number);
    if (is_taken[raw]) refuse("as it has before", "each image pixel needs a raw pixel of its own");
    is_taken[raw] = true;
    map.push_back(raw);
  }
  return map;
}

}  // namespace

std::optional<Readout> read_readout(const JsonNode& node, const Sensor& sensor) {
  Readout readout{.packing = read_packing(node, sensor), .width = sensor.width};
  const std::optional<JsonNode> keys = node.find("readout");
  const std::optional<JsonNode> map = node.find_path("readout.pixel_map");
  const JsonNode& where = keys ? *keys : node;
  std::size_t header = 0;
  std::size_t header_rows = 0;
  std::optional<std::size_t> height;
  node.read("readout.width", readout.width);
  node.read("readout.height", height);
  node.read("readout.header_pixels", header);
  node.read("readout.header_rows", header_rows);
  header += header_rows * readout.width;
  if (map && header > 0)
    where.fail("it has a pixel_map and a header", "the map's numbers count the header's pixels too");

  const std::size_t pixels = height ? *height * readout.width : header + std::size_t{sensor.height} * readout.width;
  if (pixels > max_frame_pixels || divide_up<std::size_t>(pixels, readout.width) > max_frame_side) {
    where.fail(fmt::format("the raw frame has {} pixels in rows of {}, but may have {} pixels and {} rows", pixels,
                           readout.width, max_frame_pixels, max_frame_side));
  }
  if (const std::uint32_t group = group_of(readout.packing).pixels; pixels % group != 0)
    where.fail(fmt::format("the raw frame has {} pixels, but this packing needs a multiple of {}", pixels, group));
  readout.pixels = static_cast<std::uint32_t>(pixels);
  readout.header_pixels = static_cast<std::uint32_t>(std::min(header, pixels));
  if (map) readout.map = read_pixel_map(*map, sensor, readout);
  if (!map && (readout.width < sensor.width || readout.raw_pixel(sensor.pixel_count() - 1, sensor.width) >= pixels)) {
    where.fail(fmt::format("a raw frame of {} rows of {} cannot hold {} header pixels and then {} rows of {}",
                           readout.rows(), readout.width, header, sensor.height, sensor.width),
               "a camera that sends its pixels out of order needs a pixel_map");
  }
  const bool is_image =
      readout == Readout{.width = sensor.width, .pixels = static_cast<std::uint32_t>(sensor.pixel_count())};
  return is_image ? std::nullopt : std::optional(readout);
}

}  // namespace tau0
