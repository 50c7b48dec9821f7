#include "rtc/tools/calibration/zero_points.hpp"

#include <fmt/core.h>

#include <cmath>
#include <numeric>

#include "rtc/tools/calibration/light.hpp"
#include "rtc/tools/calibration/sums.hpp"

namespace tau0::calibration {
namespace {

constexpr std::size_t most_frames_in_vain = 2000;

/// Where there are no surroundings to compare with, light still brings its own noise.
bool has_photon_noise(const Exposure& exposure) {
  const float dim = quantile(exposure.mean, 0.25);
  const float bright = quantile(exposure.mean, 0.9);
  std::vector<float> of_dim;
  std::vector<float> of_bright;
  for (std::size_t p = 0; p < exposure.mean.size(); ++p) {
    if (exposure.mean[p] <= dim) of_dim.push_back(exposure.deviation[p]);
    if (exposure.mean[p] >= bright) of_bright.push_back(exposure.deviation[p]);
  }
  const float noise = quantile(of_bright, 0.5);
  return exposure.frames >= 8 && noise > 2 * quantile(of_dim, 0.5) + 0.5F && bright - dim > 3 * noise;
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

/// The sums of each slope over the frames in which its window was lit.
class SlopeSums {
 public:
  explicit SlopeSums(const System& system)
      : sums_(system.slope_count()),
        squares_(sums_.size()),
        counts_(sums_.size()),
        last_(sums_.size()),
        steps_(sums_.size()) {
    for (const Sensor& sensor : system.sensors) {
      const std::size_t first = partners_.size();
      for (std::size_t s = 0; s < sensor.slope_count(); ++s)
        partners_.push_back(first + (s + sensor.subapertures.size()) % sensor.slope_count());
    }
  }

  void add(const LoopFrame& frame) {
    for (std::size_t s = 0; s < sums_.size(); ++s) {
      const double slope = frame.slopes[s];
      if (frame.head.dark_windows > 0 && slope == 0 && frame.slopes[partners_[s]] == 0) continue;
      if (counts_[s]++ > 0) steps_[s] += (slope - last_[s]) * (slope - last_[s]);
      sums_[s] += slope;
      squares_[s] += slope * slope;
      last_[s] = slope;
    }
  }

  [[nodiscard]] double mean(std::size_t s) const { return sums_[s] / std::max(counts_[s], 1.0); }
  [[nodiscard]] double variance(std::size_t s) const {
    return squares_[s] / std::max(counts_[s], 1.0) - mean(s) * mean(s);
  }
  /// The part of the variance that is new in each frame.
  [[nodiscard]] double white_variance(std::size_t s) const { return steps_[s] / (2 * std::max(counts_[s] - 1, 1.0)); }

 private:
  std::vector<std::size_t> partners_;  ///< A window's other slope.
  std::vector<double> sums_;
  std::vector<double> squares_;
  std::vector<double> counts_;
  std::vector<double> last_;
  std::vector<double> steps_;
};

SlopeSums sum_slopes_at_rest(RemoteLoop& loop, std::size_t frames) {
  SlopeSums sums(loop.system());
  Losses losses;
  std::size_t taken = 0;
  std::size_t in_vain = 0;
  loop.catch_up();
  while (taken < frames) {
    loop.read_frames([&](const LoopFrame& frame) {
      losses.admits(frame);
      ++in_vain;
      if (taken == frames || frame.head.outcome != Outcome::sent || !loop.stroke().has_shape(frame.command, {})) return;
      sums.add(frame);
      ++taken;
      in_vain = 0;
    });
    if (taken < frames && in_vain > most_frames_in_vain)
      losses.give_up(loop.system(), "the mirrors do not come to rest: something else moves them");
    loop.listener().progress("reference", taken, frames);
  }
  return sums;
}

}  // namespace

std::vector<Dark> measure_darks(RemoteLoop& loop, std::span<const std::size_t> sensors, std::size_t frames,
                                bool allows_light) {
  std::vector<Exposure> exposures = expose(loop, frames, "dark");
  std::vector<Dark> darks;
  for (const std::size_t index : sensors) {
    const Sensor& sensor = loop.system().sensors[index];
    if (sensor.type == SensorType::slopes) continue;
    Exposure& exposure = exposures[index];
    if (!allows_light) refuse_light(sensor, exposure);
    const std::vector<float> flat = loop.array(sensor_key(index, "flat"));
    std::vector<float> noises;
    for (const std::size_t pixel : pixels_in_use(sensor))
      noises.push_back(exposure.deviation[pixel] * std::abs(flat[pixel]));
    Dark dark{.sensor = index, .level = quantile(exposure.mean, 0.5), .noise = quantile(noises, 0.5)};
    const double hot = dark.level + 10 * std::max<double>(quantile(exposure.mean, 0.84) - dark.level, dark.noise);
    dark.hot_pixels =
        static_cast<std::size_t>(std::ranges::count_if(exposure.mean, [&](float mean) { return mean > hot; }));
    if (dark.noise == 0) {
      loop.listener().warn(
          fmt::format("most pixels of sensor \"{}\" never change in the dark: the camera may clip at its black level",
                      sensor.name));
    }
    dark.image = std::move(exposure.mean);
    darks.push_back(std::move(dark));
  }
  return darks;
}

std::vector<Reference> measure_references(RemoteLoop& loop, std::span<const std::size_t> sensors, std::size_t frames) {
  require_light(loop);
  const SlopeSums sums = sum_slopes_at_rest(loop, frames);
  require_light(loop);
  const std::vector<Sensor>& all = loop.system().sensors;
  std::vector<Reference> references;
  for (const std::size_t index : sensors) {
    std::size_t first = 0;
    for (std::size_t s = 0; s < index; ++s) first += all[s].slope_count();
    Reference reference{.sensor = index, .slopes = loop.array(sensor_key(index, "reference"))};
    const auto count = static_cast<double>(reference.slopes.size());
    double variance = 0;
    double white = 0;
    for (std::size_t s = 0; s < reference.slopes.size(); ++s) {
      reference.slopes[s] += static_cast<float>(sums.mean(first + s));
      variance += sums.variance(first + s) / count;
      white += sums.white_variance(first + s) / count;
    }
    reference.rms = std::sqrt(dot(reference.slopes, reference.slopes) / count);
    reference.noise = std::sqrt(white);
    if (white == 0 && frames > 1) {
      loop.listener().warn(fmt::format(
          "the slopes of sensor \"{}\" never change: unless it is simulated, it has no light or its frames are stale",
          all[index].name));
    } else if (white > 0 && variance > 4 * white) {
      loop.listener().warn(
          fmt::format("the slopes of sensor \"{}\" wander by {:.2g} rms, where their noise is {:.2g}. If that is "
                      "turbulence, some of "
                      "it stays in the reference: use a calibration source, or many more --frames",
                      all[index].name, std::sqrt(variance), reference.noise));
    }
    references.push_back(std::move(reference));
  }
  return references;
}

}  // namespace tau0::calibration
