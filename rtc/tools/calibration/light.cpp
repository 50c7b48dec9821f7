// Tells from raw pixels whether a sensor has light, and whether it has too much.
#include <fmt/format.h>

#include <cmath>
#include <numeric>

#include "rtc/base/ranges.hpp"
#include "rtc/tools/calibration/flux_limit.hpp"
#include "rtc/tools/calibration/sensor_drawing.hpp"
#include "rtc/tools/calibration/vectors.hpp"

namespace tau0::calibration {
namespace {

constexpr std::size_t light_check_frames = 8;
constexpr double tolerated_clipping = 0.02;  // Pixels for each subaperture, such as hot ones.

/// A standard deviation that hot pixels do not sway.
double spread_of(const std::vector<float>& values) {
  return (lower_quantile(values, 0.75) - lower_quantile(values, 0.25)) / 1.35;
}

/// For each position within a window, its value in every window. Other sensors have one position.
std::vector<std::vector<float>> stack_windows(const Sensor& sensor, std::span<const float> image) {
  const std::vector<std::size_t> pixels = pixels_in_use(sensor);
  std::vector<std::vector<float>> positions(sensor.window_pixels());
  for (std::size_t i = 0; i < pixels.size(); ++i) positions[i % positions.size()].push_back(image[pixels[i]]);
  return positions;
}

/// Without the brightest few, which may be hot pixels.
double trimmed_mean(std::vector<float> values) {
  std::ranges::sort(values);
  values.resize(values.size() - values.size() / 20 - std::min<std::size_t>(values.size() / 3, 3));
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

double noise_of(const Sensor& sensor, const Exposure& exposure) {
  return lower_quantile(picked(exposure.deviation, pixels_in_use(sensor)), 0.5);
}

/// The background: the faintest position in the windows, or else the pixels that are not in use. Empty if
/// the sensor has neither.
std::vector<float> surroundings(const Sensor& sensor, std::span<const float> image) {
  if (sensor.window > 2) return std::ranges::min(stack_windows(sensor, image), {}, trimmed_mean);
  std::vector<bool> is_used(image.size());
  for (const std::size_t pixel : pixels_in_use(sensor)) is_used[pixel] = true;
  std::vector<float> rest;
  for (std::size_t pixel = 0; pixel < image.size(); ++pixel) {
    if (!is_used[pixel]) rest.push_back(image[pixel]);
  }
  if (20 * rest.size() < image.size()) rest.clear();
  return rest;
}

double brightest_position(const Sensor& sensor, std::span<const float> image) {
  return trimmed_mean(std::ranges::max(stack_windows(sensor, image), {}, trimmed_mean));
}

bool is_full_scale(float level) {
  // In the low bits of a word, or in its high ones.
  return std::ranges::any_of(std::array{8, 10, 12, 14, 15, 16}, [&](int bits) {
    return level == static_cast<float>((1 << bits) - 1) || level == static_cast<float>(65536 - (65536 >> bits));
  });
}

void check_sensor_light(RemoteLoop& loop, std::size_t index, const Exposure& exposure) {
  const Sensor& sensor = loop.system().sensors[index];
  const std::vector<float> dark = loop.array(sensor_key(index, "dark"));
  std::vector<float> light = exposure.mean;
  add_scaled(light, dark, -1);
  const std::vector<double> fluxes =
      FluxMeter(loop, index, loop.number(sensor_key(index, "threshold")).value_or(0)).fluxes(light);
  const double least = loop.number(sensor_key(index, "min_flux")).value_or(0);
  draw_light(loop.listener().picture, sensor, light, fluxes, least);
  std::vector<std::size_t> pixels = pixels_in_use(sensor);
  const std::vector<float> bad = loop.optional_array(sensor_key(index, "bad_pixels"));
  std::erase_if(pixels,
                [&](std::size_t pixel) { return is_full_scale(dark[pixel]) || (!bad.empty() && bad[pixel] != 0); });
  const Clipping clipping = find_clipping(exposure, pixels);
  if (clipping.pixels > tolerated_clipping * static_cast<double>(sensor.subapertures.size())) {
    throw Error(fmt::format("sensor \"{}\" is saturated: {}", sensor.name, describe(clipping)),
                "dim the source, or shorten the exposure");
  }
  const bool has_dark = std::ranges::any_of(dark, [](float value) { return value != 0; });
  const bool is_lit = has_dark || surroundings(sensor, light).empty()
                          ? brightest_position(sensor, light) > noise_of(sensor, exposure)
                          : visible_light(sensor, exposure).has_value();
  if (!is_lit) {
    throw Error(fmt::format("sensor \"{}\" has no light: its pixels are no brighter than {}", sensor.name,
                            has_dark ? "its dark" : "their surroundings"),
                "switch the source on and open the shutter. If there is light, the geometry misses it, or the dark was "
                "taken with it");
  }
  // Of the windows that the controller would count as dark. A normalised sensor has one mean in their place.
  const double share = static_cast<double>(std::ranges::count_if(fluxes, [&](double flux) { return flux <= least; })) /
                       static_cast<double>(fluxes.size());
  if (share > 0.5) {
    throw Error(
        fmt::format(
            "sensor \"{}\" has too little light: {} at or below min_flux, after the threshold", sensor.name,
            is_normalised(sensor.type) ? "its mean is" : fmt::format("{:.0f}% of its windows are", 100 * share)),
        "use more light, or lower threshold and min_flux");
  }
  if (share > 0)
    loop.listener().warn(fmt::format("{:.2g}% of the windows of sensor \"{}\" are dark", 100 * share, sensor.name));
  if (clipping.pixels > 0) loop.listener().warn(fmt::format("sensor \"{}\": {}", sensor.name, describe(clipping)));
}

}  // namespace

std::vector<std::size_t> pixels_in_use(const Sensor& sensor) {
  std::vector<std::size_t> pixels;
  for (const Point& origin : sensor.subapertures) {
    for (const Point& pupil : sensor.used_pupils()) {
      const std::size_t first =
          static_cast<std::size_t>(origin.y + pupil.y) * sensor.width + static_cast<std::size_t>(origin.x + pupil.x);
      for (std::size_t y = 0; y < sensor.window; ++y) {
        for (std::size_t x = 0; x < sensor.window; ++x) pixels.push_back(first + y * sensor.width + x);
      }
    }
  }
  return pixels;
}

std::optional<double> visible_light(const Sensor& sensor, const Exposure& exposure) {
  const std::vector<float> around = surroundings(sensor, exposure.mean);
  if (around.empty()) return std::nullopt;
  const double level = brightest_position(sensor, exposure.mean) -
                       (sensor.window > 2 ? trimmed_mean(around) : lower_quantile(around, 0.5));
  const double pattern = 7 * spread_of(around) / std::sqrt(static_cast<double>(sensor.subapertures.size()));
  return level > noise_of(sensor, exposure) + pattern ? std::optional(level) : std::nullopt;
}

Clipping find_clipping(const Exposure& exposure, std::span<const std::size_t> pixels) {
  if (pixels.empty()) return {};
  Clipping clipping{.level = std::ranges::max(picked(exposure.highest, pixels))};
  const bool is_noisy = exposure.frames >= 4 && lower_quantile(picked(exposure.deviation, pixels), 0.5) > 0.5;
  double times = 0;
  for (const std::size_t pixel : pixels) {
    if (exposure.highest[pixel] != clipping.level) continue;
    if (is_full_scale(clipping.level) || (is_noisy && exposure.times_highest[pixel] == exposure.frames))
      times += exposure.times_highest[pixel];
  }
  if (times > 1) clipping.pixels = times / static_cast<double>(exposure.frames);
  return clipping;
}

std::string describe(const Clipping& clipping) {
  return fmt::format("{:.0f} pixels of a frame are clipped at {:g}", std::ceil(clipping.pixels), clipping.level);
}

std::optional<std::string> frame_problem(const Exposure& exposure) {
  if (const Clipping clipping = find_clipping(exposure, indices_below(exposure.mean.size())); clipping.pixels > 0)
    return "is saturated: " + describe(clipping);
  const double dim = lower_quantile(exposure.mean, 0.1);
  const double spread =
      std::max<double>(lower_quantile(exposure.mean, 0.25) - dim, lower_quantile(exposure.deviation, 0.5));
  if (lower_quantile(exposure.mean, 0.999) - dim > 10 * spread) return std::nullopt;
  return "seems to have no light: nothing stands out of the noise";
}

void require_light(RemoteLoop& loop, std::span<const std::size_t> sensors) {
  std::vector<std::size_t> cameras(sensors.begin(), sensors.end());
  std::erase_if(cameras, [&](std::size_t s) { return !has_pixels(loop.system().sensors[s].type); });
  if (cameras.empty()) return;
  std::vector<Exposure> exposures;
  try {
    exposures = expose(loop, cameras, light_check_frames, "looking at the light", 0, 2);
  } catch (const InputError& refusal) {
    return loop.listener().warn(fmt::format("darkness and saturation cannot be told: {}", refusal.what()));
  }
  for (const std::size_t s : cameras) check_sensor_light(loop, s, exposures[s]);
}

}  // namespace tau0::calibration
