// Measures the sensors' dark frames and their read noise.
#include <fmt/format.h>

#include <cmath>

#include "rtc/tools/calibration/sensor_measurements.hpp"
#include "rtc/tools/calibration/vectors.hpp"

namespace tau0::calibration {
namespace {

/// How many frames are kept whole, for the flux of their noise: 256 MB for all sensors, within bounds.
std::size_t sample_frames(const System& system, std::span<const std::size_t> sensors, std::size_t frames) {
  std::size_t pixels = 1;
  for (const std::size_t index : sensors) pixels += system.sensors[index].pixel_count();
  return std::min(frames, std::clamp<std::size_t>(64'000'000 / pixels, 16, 400));
}

/// Where there are no surroundings to compare with, light still brings its own noise.
bool has_photon_noise(const Exposure& exposure) {
  const float dim = lower_quantile(exposure.mean, 0.25);
  const float bright = lower_quantile(exposure.mean, 0.9);
  std::vector<float> of_dim;
  std::vector<float> of_bright;
  for (std::size_t p = 0; p < exposure.mean.size(); ++p) {
    if (exposure.mean[p] <= dim) of_dim.push_back(exposure.deviation[p]);
    if (exposure.mean[p] >= bright) of_bright.push_back(exposure.deviation[p]);
  }
  const float noise = lower_quantile(of_bright, 0.5);
  return exposure.frames >= 8 && noise > 2 * lower_quantile(of_dim, 0.5) + 0.5F && bright - dim > 3 * noise;
}

void refuse_light(const Sensor& sensor, const Exposure& exposure) {
  const char* cure = "close the shutter or switch the source off; --allow-light takes the frames as they are";
  const std::vector<std::size_t> pixels = pixels_in_use(sensor);
  if (const Clipping clipping = find_clipping(exposure, pixels);
      10 * clipping.pixels > static_cast<double>(pixels.size()))
    throw Error(fmt::format("sensor \"{}\" is saturated during the dark: {}", sensor.name, describe(clipping)), cure);
  if (const auto level = visible_light(sensor, exposure)) {
    throw Error(
        fmt::format("sensor \"{}\" has light during the dark: its {} stand {:.3g} counts above their surroundings",
                    sensor.name, sensor.type == SensorType::shack_hartmann ? "spots" : "valid pixels", *level),
        cure);
  }
  if (has_photon_noise(exposure))
    throw Error(
        fmt::format("sensor \"{}\" has light during the dark: its bright pixels have photon noise", sensor.name), cure);
}

}  // namespace

std::string Dark::threshold(double sigmas) const {
  return fmt::format("{:.3g}", sigmas * noise);
}

std::vector<Dark> measure_darks(RemoteLoop& loop, std::span<const std::size_t> sensors, std::size_t frames,
                                bool allows_light) {
  std::vector<Exposure> exposures =
      expose(loop, frames, "dark", sensors, sample_frames(loop.system(), sensors, frames));
  for (const std::size_t index : sensors) {
    if (!allows_light && has_pixels(loop.system().sensors[index].type))
      refuse_light(loop.system().sensors[index], exposures[index]);
  }
  std::vector<Dark> darks;
  for (const std::size_t index : sensors) {
    const Sensor& sensor = loop.system().sensors[index];
    if (!has_pixels(sensor.type)) continue;
    std::vector<float>& mean = exposures[index].mean;
    const std::vector<float> flat = loop.array(sensor_key(index, "flat"));
    std::vector<float> noises;
    for (const std::size_t pixel : pixels_in_use(sensor))
      noises.push_back(exposures[index].deviation[pixel] * std::abs(flat[pixel]));
    const double level = lower_quantile(mean, 0.5);
    const double noise = lower_quantile(noises, 0.5);
    const double hot = level + 10 * std::max(lower_quantile(mean, 0.84) - level, noise);
    if (noise == 0) {
      loop.listener().warn(
          fmt::format("most pixels of sensor \"{}\" never change in the dark: the camera may clip at its black level",
                      sensor.name));
    }
    loop.listener().result(
        "dark",
        fmt::format("{}: level {:.5g}, noise {:.3g}, {} hot pixels; a threshold of {:.3g} is {:g} sigmas", sensor.name,
                    level, noise, std::ranges::count_if(mean, [&](float value) { return value > hot; }),
                    default_threshold_sigmas * noise, default_threshold_sigmas));
    std::vector<std::size_t> noisy = pixels_in_use(sensor);
    std::erase_if(noisy, [&](std::size_t pixel) {
      return mean[pixel] <= hot || exposures[index].deviation[pixel] * std::abs(flat[pixel]) <= 2 * noise;
    });
    darks.push_back({index,
                     {sensor.height, sensor.width},
                     std::move(mean),
                     noise,
                     frames,
                     std::move(exposures[index].stack),
                     std::move(noisy)});
  }
  return darks;
}

}  // namespace tau0::calibration
