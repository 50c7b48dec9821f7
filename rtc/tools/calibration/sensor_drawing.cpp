#include "rtc/tools/calibration/sensor_drawing.hpp"

#include <algorithm>

#include "rtc/base/ranges.hpp"
#include "rtc/base/statistics.hpp"

namespace tau0::calibration {
namespace {

/// Calls `add(map, x, y, index)` for each subaperture.
html::Map map_of_subapertures(const Sensor& sensor, auto add) {
  const auto [left, right] = std::ranges::minmax(mapped(sensor.subapertures, &Point::x));
  const auto [top, bottom] = std::ranges::minmax(mapped(sensor.subapertures, &Point::y));
  html::Map map(static_cast<std::size_t>(right - left) + sensor.window,
                static_cast<std::size_t>(bottom - top) + sensor.window, sensor.window);
  for (std::size_t index = 0; const auto& [x, y] : sensor.subapertures)
    add(map, static_cast<std::size_t>(x - left), static_cast<std::size_t>(y - top), index++);
  return map;
}

}  // namespace

void draw_frame(html::Picture& picture, const std::string& title, std::vector<float> frame, std::size_t width) {
  const float top = quantile(frame, 0.999);
  for (float& value : frame) value = std::clamp(value, -std::abs(top), std::abs(top));
  picture.add(title, html::Map::of_image(frame, width));
}

void draw_light(html::Picture& picture, const Sensor& sensor, std::span<const float> light,
                std::span<const double> fluxes, double least_flux) {
  draw_frame(picture, "Light on " + sensor.name + ", less its dark", {light.begin(), light.end()}, sensor.width);
  if (sensor.type != SensorType::shack_hartmann) return;
  picture.add("Flux of " + sensor.name + "; × is dark",
              map_of_subapertures(sensor, [&](html::Map& map, std::size_t x, std::size_t y, std::size_t index) {
                map.add(x, y, static_cast<float>(fluxes[index]));
                if (fluxes[index] <= least_flux) map.cross_out(x, y);
              }));
}

void draw_reference(html::Picture& picture, const Sensor& sensor, std::span<const float> slopes) {
  const std::string title = "Reference slopes of " + sensor.name;
  if (!has_pixels(sensor.type)) {
    html::Trace trace{html::Trace::Kind::dots};
    for (const float slope : slopes) trace.points.emplace_back(trace.points.size(), slope);
    return picture.add({.title = title, .x = html::Axis{"slope"}, .y = html::Axis{.least = 1e-30}, .traces = {trace}});
  }
  picture.add(title, map_of_subapertures(sensor, [&](html::Map& map, std::size_t x, std::size_t y, std::size_t index) {
                if (!has_two_axes(sensor.type)) return map.add(x, y, slopes[index]);
                map.add_arrow(x, y, slopes[index], slopes[sensor.subapertures.size() + index]);
              }));
}

}  // namespace tau0::calibration
