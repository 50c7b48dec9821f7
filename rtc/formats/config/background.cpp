// Chooses the unlit pixels that give each frame's background.
#include <fmt/format.h>

#include "rtc/formats/config/arrays.hpp"
#include "rtc/formats/config/readers.hpp"

namespace tau0 {
namespace {

constexpr std::size_t least_chosen_pixels = 16;  // With fewer, their noise would rival a pixel's own.
constexpr std::uint32_t early_share = 8;         // The first band is about so large a part of the frame.

/// Whether each pixel is in use, or within this distance of one that is.
std::vector<bool> near_subapertures(const Sensor& sensor, std::int64_t distance) {
  std::vector<bool> is_near(sensor.pixel_count());
  const auto span_of = [&](std::int64_t first, std::int64_t size) {
    return std::pair{std::max<std::int64_t>(first - distance, 0), std::min(first + sensor.window + distance, size)};
  };
  for (const Point& at : sensor.subapertures) {
    for (const Point& pupil : sensor.used_pupils()) {
      const auto [left, right] = span_of(at.x + pupil.x, sensor.width);
      const auto [top, bottom] = span_of(at.y + pupil.y, sensor.height);
      for (std::int64_t y = top; y < bottom; ++y)
        std::fill_n(is_near.begin() + y * sensor.width + left, right - left, true);
    }
  }
  return is_near;
}

/// The lenslets beside the valid ones are partly lit, and a pupil image has a soft edge.
std::vector<std::uint32_t> early_unlit_pixels(const JsonNode& node, const Sensor& sensor) {
  constexpr std::int64_t least_distance = 4;
  const std::int64_t distance = std::max(std::int64_t{sensor.window} * 3 / 2, least_distance);
  const std::vector<bool> is_near = near_subapertures(sensor, distance);
  const std::uint32_t early_rows = divide_up(sensor.raw_rows(), early_share);
  std::vector<std::uint32_t> pixels;
  for (std::uint32_t pixel = 0; pixel < is_near.size(); ++pixel) {
    if (!is_near[pixel] && sensor.rows_for(pixel) <= early_rows) pixels.push_back(pixel);
  }
  if (pixels.size() >= least_chosen_pixels) return pixels;
  node.fail(
      fmt::format("the first {} rows that arrive have {} pixels that lie over {} from all in use, but {} are needed",
                  early_rows, pixels.size(), distance, least_chosen_pixels),
      R"(mark unlit pixels in a mask, as in "background": {"pixels": "unlit.fits"})");
}

std::vector<std::uint32_t> marked_unlit_pixels(const JsonNode& node, const Sensor& sensor) {
  const std::vector<float> mask = read_array(node, {{sensor.height, sensor.width}, "height × width"});
  const std::vector<bool> is_used = near_subapertures(sensor, 0);
  std::vector<std::uint32_t> pixels;
  std::size_t used = 0;
  for (std::uint32_t pixel = 0; pixel < mask.size(); ++pixel) {
    if (mask[pixel] == 0) continue;
    pixels.push_back(pixel);
    used += is_used[pixel] ? 1U : 0U;
  }
  if (pixels.empty()) node.fail(node.text() + " marks no pixel");
  // A large window's corners may well be unlit.
  if (2 * used > static_cast<std::size_t>(std::ranges::count(is_used, true))) {
    node.fail(fmt::format("{} marks most of the pixels that give slopes", node.text()),
              "it looks inverted: the unlit pixels need a 1");
  }
  return pixels;
}

}  // namespace

std::vector<std::uint32_t> read_background(const JsonNode& node, const Sensor& sensor) {
  const std::optional<JsonNode> mask = node.find("pixels");
  const std::vector<std::uint32_t> all = mask ? marked_unlit_pixels(*mask, sensor) : early_unlit_pixels(node, sensor);
  std::vector<std::uint32_t> sample(std::min<std::size_t>(all.size(), max_background_pixels));
  for (std::size_t i = 0; i < sample.size(); ++i) sample[i] = all[i * all.size() / sample.size()];
  return sample;
}

}  // namespace tau0
