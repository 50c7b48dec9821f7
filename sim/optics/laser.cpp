#include "sim/optics/laser.hpp"

#include <cmath>

#include "sim/optics/arithmetic.hpp"
#include "sim/optics/counter_rng.hpp"

namespace tau0::sim {
namespace {

constexpr double jitter_time_s = 0.03;  // In which a wind of 10 m/s crosses a launch telescope of 30 cm.

/// White noise at whole places, smoothed: its variance is 1, and its correlation at a distance d is exp(−d²/2).
double smooth_noise(std::uint64_t key, double place) {
  constexpr std::int64_t reach = 4;
  const CounterRng rng;
  const std::int64_t nearest = std::llround(place);
  double sum = 0;
  double power = 0;
  for (std::int64_t knot = nearest - reach; knot <= nearest + reach; ++knot) {
    const double weight = std::exp(-std::pow(place - static_cast<double>(knot), 2));
    sum += weight * rng.normal(draw(key, static_cast<std::uint64_t>(knot)));
    power += weight * weight;
  }
  return sum / std::sqrt(power);
}

}  // namespace

void add_uplink_jitter(const SensorOptics& sensor, std::uint64_t key, double time_s, const Pupil& pupil,
                       std::span<float> path_nm) {
  if (sensor.jitter_arcsec == 0) return;
  const auto angle = [&](std::uint64_t axis) {
    return sensor.jitter_arcsec * radians_per_arcsec * smooth_noise(draw(key, axis), time_s / jitter_time_s);
  };
  pupil.add_tilt({angle(0), angle(1)}, path_nm);
}

// The beam keeps its direction, so the star moves along a line through the launch point.
void add_sodium_drift(const SensorOptics& sensor, const SodiumLayer& sodium, double time_s, const Pupil& pupil,
                      std::span<float> path_nm) {
  if (!sensor.star.altitude_m || sodium.drift_m == 0) return;
  const double mean_m = *sensor.star.altitude_m;
  const double height_m = mean_m + sodium.drift_m * std::sin(full_turn * sodium.drift_hz * time_s);
  pupil.add_sphere(1 / height_m - 1 / mean_m, sensor.launch_m, path_nm);
}

}  // namespace tau0::sim
