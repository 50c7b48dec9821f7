// Measures the sensors' dark frames and their read noise.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>

#include "rtc/tools/calibration/sensor_measurements.hpp"
#include "rtc/tools/calibration/vectors.hpp"
#include "rtc/tools/geometry/bad_pixels.hpp"
#include "rtc/tools/geometry/overlay.hpp"
#include "rtc/tools/geometry/pixel_series.hpp"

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

/// Sets the dark's mask, and reports how it differs from the one in force.
void mask_faulty_pixels(const RemoteLoop& loop, Dark& dark) {
  using geometry::PixelFault;
  const Sensor& sensor = loop.system().sensors[dark.sensor];
  geometry::PixelSeries series(static_cast<int>(sensor.width), static_cast<int>(sensor.height));
  for (std::size_t first = 0; first < dark.sample.size(); first += dark.image.size())
    series.add(std::span(dark.sample).subspan(first, dark.image.size()));
  const std::vector<PixelFault> faults = series.faults_in_the_dark();
  std::vector<std::string> found;
  for (const auto& [fault, verb] : {std::pair{PixelFault::counts, "counting"},
                                    {PixelFault::saturates, "saturated"},
                                    {PixelFault::sticks, "stuck"},
                                    {PixelFault::flickers, "flickering"}}) {
    if (const auto count = std::ranges::count(faults, fault); count > 0)
      found.push_back(fmt::format("{} {}", count, verb));
  }
  const std::vector<float> former = loop.optional_array(sensor_key(dark.sensor, "bad_pixels"));
  if (found.empty() && former.empty()) return;

  dark.bad_pixels = geometry::lasting_bad_pixels(former);
  dark.bad_pixels.resize(faults.size());
  std::size_t kept = 0;
  std::size_t released = 0;
  for (std::size_t p = 0; p < faults.size(); ++p) {
    float& mark = dark.bad_pixels[p];
    if (faults[p] != PixelFault::none) {
      if (mark == 0) mark = 1;
    } else if (mark != 0) {
      ++kept;
    } else if (!former.empty() && former[p] != 0) {
      ++released;
    }
  }
  if (kept > 0) found.push_back(fmt::format("{} masked before", kept));
  if (!found.empty()) loop.listener().result("", fmt::format("bad pixels: {}", fmt::join(found, ", ")));
  if (released > 0)
    loop.listener().result("", fmt::format("with this dark, {} hot pixels need their mask no longer", released));
}

}  // namespace

void Dark::draw(const std::filesystem::path& file) const {
  const auto as_image = [&](const std::vector<float>& values) {
    geometry::Image result(static_cast<int>(shape[1]), static_cast<int>(shape[0]));
    std::ranges::copy(values, result.values.begin());
    return result;
  };
  geometry::Overlay overlay(as_image(image), static_cast<float>(noise / std::sqrt(frames)));
  overlay.draw_pixels(as_image(bad_pixels), geometry::magenta);
  overlay.write(file);
}

std::string Dark::threshold(double sigmas) const {
  return fmt::format("{:.3g}", sigmas * noise);
}

std::vector<Dark> measure_darks(RemoteLoop& loop, std::span<const std::size_t> sensors, std::size_t frames,
                                bool allows_light) {
  std::vector<Exposure> exposures =
      expose(loop, sensors, frames, "dark", sample_frames(loop.system(), sensors, frames));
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
    const std::string advice = sensor.centroider == Centroider::matched_filter
                                   ? "the matched filter needs no threshold"
                                   : fmt::format("a threshold of {:.3g} is {:g} sigmas",
                                                 default_threshold_sigmas * noise, default_threshold_sigmas);
    loop.listener().result("dark",
                           fmt::format("{}: level {:.5g}, noise {:.3g}, {} hot pixels; {}", sensor.name, level, noise,
                                       std::ranges::count_if(mean, [&](float value) { return value > hot; }), advice));
    std::vector<std::size_t> noisy = pixels_in_use(sensor);
    std::erase_if(noisy, [&](std::size_t pixel) {
      return mean[pixel] <= hot || exposures[index].deviation[pixel] * std::abs(flat[pixel]) <= 2 * noise;
    });
    darks.push_back({index,
                     {sensor.height, sensor.width},
                     std::move(mean),
                     noise,
                     exposures[index].frames,
                     std::move(exposures[index].stack),
                     std::move(noisy)});
    mask_faulty_pixels(loop, darks.back());
  }
  return darks;
}

}  // namespace tau0::calibration
