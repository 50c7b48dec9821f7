#include "rtc/server/supervisor/light_limits.hpp"

#include <cmath>
#include <numeric>

#include "rtc/base/statistics.hpp"
#include "rtc/realtime/monitoring/brightness_watch.hpp"

namespace tau0 {
namespace {

/// A Shack-Hartmann sensor is dark with no more than this share of the windows that were lit.
constexpr double least_lit_share = 0.25;
/// So many of a sensor's brightest subapertures may be hot pixels, if it has many.
constexpr std::size_t hot_pixels = 3;
constexpr double many_subapertures = 32;
/// Of a normalised sensor: fewer cannot make up its least light, however bright.
constexpr float least_lit_subapertures = 8;

double total_of(std::span<const double> values) {
  return std::accumulate(values.begin(), values.end(), 0.0);
}

/// In rising order.
std::vector<double> without_hot_pixels(std::vector<double> means) {
  std::ranges::sort(means);
  if (static_cast<double>(means.size()) >= many_subapertures) means.resize(means.size() - hot_pixels);
  return means;
}

double steady_total(const std::vector<double>& means) {
  return total_of(without_hot_pixels(means));
}

/// One sensor's fluxes.
struct SensorLight {
  SensorLight(const System& system, std::size_t sensor, const Fluxes& fluxes)
      : means(system.sensors[sensor].subapertures.size()) {
    for (const std::vector<float>& all : fluxes) {
      const auto own = std::span(all).subspan(system.first_slope(sensor), means.size());
      frames.emplace_back(own.begin(), own.end());
      for (std::size_t i = 0; i < means.size(); ++i) means[i] += own[i] / static_cast<double>(fluxes.size());
    }
  }

  /// A subaperture's variance over its mean, as for photons; without what all have in common, such as scintillation.
  [[nodiscard]] double noise_factor() const {
    const double total = total_of(means);
    std::vector<double> variances(means.size());
    for (const std::vector<double>& frame : frames) {
      const double scale = total_of(frame) / total;
      for (std::size_t i = 0; i < means.size(); ++i)
        variances[i] += std::pow(frame[i] - scale * means[i], 2) / static_cast<double>(frames.size() - 1);
    }
    std::vector<double> factors;
    for (std::size_t i = 0; i < means.size(); ++i) {
      if (means[i] > 0) factors.push_back(variances[i] / means[i]);
    }
    return factors.empty() ? 0 : quantile(factors, 0.5);
  }

  std::vector<std::vector<double>> frames;
  std::vector<double> means;
};

void limit_windows(const SensorLight& light, double share, SensorCalibration& calibration) {
  const std::size_t count = light.means.size();
  const double steady_flux =
      16 * light.noise_factor();  // Four sigma above nothing, so no chance takes it to its floor.
  const double dim_flux = quantile(light.means, 0.75) / 10;
  double lit = 0;
  double dim = 0;  // Windows outside the pupil, which noise lights as well without the star.
  for (std::size_t i = 0; i < count; ++i) {
    const auto floor = static_cast<float>(light.means[i] > steady_flux ? share * light.means[i] : 0);
    if (calibration.min_flux == 0) calibration.floors.push_back(floor);
    for (const std::vector<double>& frame : light.frames) {
      if (frame[i] > (calibration.min_flux == 0 ? floor : calibration.min_flux))
        (light.means[i] > dim_flux ? lit : dim) += 1 / static_cast<double>(light.frames.size());
    }
  }
  // Of a faint star's windows, chance decides how many are lit.
  const double chance = 6 * std::sqrt(std::max((lit + dim) * (1 - (lit + dim) / static_cast<double>(count)), 0.0));
  const double least = std::min(least_lit_share * lit + std::min(dim, lit / 2), lit + dim - chance);
  calibration.least_light = std::max(static_cast<float>(least), calibration.least_light);
}

void discount_hot_pixels(const Sensor& sensor, SensorCalibration& calibration) {
  const auto count = static_cast<double>(sensor.subapertures.size());
  if (count < many_subapertures) return;
  calibration.least_light = hot_pixels;
  if (!is_normalised(sensor.type)) return;
  calibration.least_light = static_cast<float>(std::min<double>(calibration.min_flux * count, FLT_MAX));
  calibration.light_cap = calibration.least_light / least_lit_subapertures;
}

void limit_flux(const Sensor& sensor, std::vector<double> means, double share, SensorCalibration& calibration) {
  means = without_hot_pixels(std::move(means));
  const double total = total_of(means);
  calibration.least_light = static_cast<float>(std::min<double>(share * total, FLT_MAX));
  // Light that lies in a few pixels cannot be told from hot ones.
  if (total * total <= many_subapertures * std::inner_product(means.begin(), means.end(), means.begin(), 0.0)) return;
  calibration.light_cap = calibration.least_light / least_lit_subapertures;
  // Closing the loop gathers an image's light in fewer pixels, but not a pyramid's.
  if (sensor.type == SensorType::pyramid)
    calibration.light_cap = static_cast<float>(std::min<double>(calibration.light_cap, 4 * means.back()));
}

void copy_light(const System& system, std::size_t sensor, const Fluxes& from, Fluxes& to) {
  const std::size_t first = system.first_slope(sensor);
  for (std::size_t frame = 0; frame < to.size(); ++frame)
    std::copy_n(&from[frame % from.size()][first], system.sensors[sensor].slope_count(), &to[frame][first]);
}

bool is_sensors_light_gone(const System& system, std::size_t sensor, const Fluxes& now, const Fluxes& before,
                           double share, bool expects_change) {
  if (!has_pixels(system.sensors[sensor].type)) return false;
  const SensorLight light(system, sensor, now);
  if (steady_total(light.means) >= share * steady_total(SensorLight(system, sensor, before).means)) return false;
  const auto is_mostly_empty = [](const std::vector<double>& frame) { return quantile(frame, 0.5) == 0; };
  return !expects_change || std::ranges::any_of(light.frames, is_mostly_empty);
}

}  // namespace

void set_light_limits(const System& system, const Fluxes& fluxes, Parameters& set) {
  for (std::size_t s = 0; s < system.sensors.size(); ++s) {
    const Sensor& sensor = system.sensors[s];
    SensorCalibration& calibration = set.sensors[s];
    calibration.floors.clear();
    calibration.least_light = SensorScalars{}.least_light;
    calibration.light_cap = SensorScalars{}.light_cap;
    if (set.safety.min_light == 0 || !has_pixels(sensor.type)) continue;
    if (calibration.min_flux > 0) discount_hot_pixels(sensor, calibration);
    if (fluxes.empty() || (calibration.min_flux > 0 && is_normalised(sensor.type))) continue;
    const SensorLight light(system, s, fluxes);
    is_normalised(sensor.type) ? limit_flux(sensor, light.means, set.safety.min_light, calibration)
                               : limit_windows(light, set.safety.min_light, calibration);
  }
}

bool is_light_gone(const System& system, const Fluxes& now, const Fluxes& before, double share, bool expects_change) {
  bool has_full_rate = false;
  for (std::size_t s = 0; s < system.sensors.size(); ++s) {
    const bool is_gone = is_sensors_light_gone(system, s, now, before, share, expects_change);
    if (is_gone && !system.sensors[s].is_optional) return true;
    has_full_rate = has_full_rate || !(is_gone || system.sensors[s].is_slow());
  }
  return !has_full_rate;
}

Fluxes light_to_close_on(const System& system, Fluxes now, const Fluxes& before, double share, bool expects_change) {
  if (is_light_gone(system, now, before, share, expects_change)) return before;
  for (std::size_t s = 0; s < system.sensors.size(); ++s) {
    if (!is_sensors_light_gone(system, s, now, before, share, expects_change)) continue;
    copy_light(system, s, before, now);
  }
  return now;
}

Fluxes with_brighter_stars(const System& system, const Fluxes& now, Fluxes before) {
  for (std::size_t s = 0; s < system.sensors.size(); ++s) {
    const auto total = [&](const Fluxes& fluxes) { return total_of(SensorLight(system, s, fluxes).means); };
    // Half of it, since the guard has judged by single frames.
    if (system.sensors[s].is_optional && total(now) > brighter_factor / 2 * total(before))
      copy_light(system, s, now, before);
  }
  return before;
}

}  // namespace tau0
