// Measures the spots that a centroider needs: the mean image of each subaperture, with the mirrors at rest.
#include <fmt/format.h>

#include "rtc/model/spot_average.hpp"
#include "rtc/tools/calibration/sensor_measurements.hpp"

namespace tau0::calibration {
namespace {

SensorCalibration pixel_calibration_of(const RemoteLoop& loop, std::size_t sensor) {
  const auto number = [&](const char* name) {
    return static_cast<float>(loop.number(sensor_key(sensor, name)).value_or(0));
  };
  SensorCalibration calibration;
  calibration.threshold = number("threshold");
  calibration.peak_share = number("peak_share");
  calibration.dark = loop.array(sensor_key(sensor, "dark"));
  calibration.flat = loop.array(sensor_key(sensor, "flat"));
  calibration.spot = loop.optional_array(sensor_key(sensor, "spot"));
  calibration.bad_pixels = loop.optional_array(sensor_key(sensor, "bad_pixels"));
  calibration.window_thresholds = loop.optional_array(sensor_key(sensor, "window_thresholds"));
  return calibration;
}

}  // namespace

std::vector<Spot> measure_spots(RemoteLoop& loop, std::span<const std::size_t> sensors, std::size_t frames) {
  const System& system = loop.system();
  require_light(loop, sensors);
  std::vector<SensorCalibration> calibrations(system.sensors.size());
  for (const std::size_t s : sensors) calibrations[s] = pixel_calibration_of(loop, s);
  std::vector<SpotAverage> averages(system.sensors.begin(), system.sensors.end());
  take_pixels(loop, sensors, frames, least_dark_frames, "spot",
              [&](std::size_t s, std::span<const std::byte> pixels) { averages[s].add(calibrations[s], pixels); });

  std::vector<Spot> spots;
  for (const std::size_t s : sensors) {
    const Sensor& sensor = system.sensors[s];
    auto [images, kept] = averages[s].renewed(calibrations[s]);
    const std::size_t count = sensor.subapertures.size();
    if (kept > count / 2) {
      throw Error(fmt::format("the mean spot of sensor \"{}\" is too faint or too noisy in {} of its {} subapertures",
                              sensor.name, kept, count),
                  "use more light; or run tau0 calibrate spot with more --frames");
    }
    loop.listener().result("spot", fmt::format("{}: {} of {} subapertures{}", sensor.name, count - kept, count,
                                               kept > 0 ? "; the others are faint, and keep their spot" : ""));
    spots.push_back({s, {count, sensor.window, sensor.window}, std::move(images)});
  }
  return spots;
}

}  // namespace tau0::calibration
