#include "sim/linear_optics.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace tau0::sim {
namespace {

constexpr int wave_count = 8;
constexpr double turn = 2 * std::numbers::pi;
constexpr double golden_angle = 2.39996322972865;  // Spreads the waves' directions and phases evenly.
constexpr double pupils_per_frame = 1.25e-3;       // Wind of 10 m/s over 8 m, at 1 kHz.

/// Each wave's slope amplitude: together about 0.4 pixels rms in a subaperture, or a tenth of a normalised signal.
double amplitude_for(const Sensor& sensor) {
  return sensor.type == SensorType::shack_hartmann ? 0.28 : 0.07;
}

double diameter_of(const Sensor& sensor) {
  const auto by_x = [](const Point& a, const Point& b) { return a.x < b.x; };
  const auto [left, right] = std::minmax_element(sensor.subapertures.begin(), sensor.subapertures.end(), by_x);
  return right->x - left->x + static_cast<double>(sensor.window);
}

}  // namespace

LinearOptics::LinearOptics(const System& system, std::span<const float> interaction) : slopes_(system.slope_count()) {
  for (int index = 0; index < wave_count; ++index) {
    const double cycles = 0.5 + 0.4 * index;  // Across the pupil.
    const double along_x = std::cos(golden_angle * index);
    const double along_y = std::sin(golden_angle * index);
    Wave& wave = waves_.emplace_back(Wave{turn * cycles * along_x * pupils_per_frame});
    for (const Sensor& sensor : system.sensors) {
      const double radians_per_pixel = turn * cycles / diameter_of(sensor);
      for (const double share : has_two_axes(sensor.type) ? std::vector{along_x, along_y} : std::vector{along_x}) {
        for (const Point& subaperture : sensor.subapertures) {
          const double phase =
              radians_per_pixel * (subaperture.x * along_x + subaperture.y * along_y) + golden_angle * index * index;
          wave.cosine.push_back(static_cast<float>(amplitude_for(sensor) * share * std::cos(phase)));
          wave.sine.push_back(static_cast<float>(amplitude_for(sensor) * share * std::sin(phase)));
        }
      }
    }
  }
  const std::size_t actuators = system.actuator_count();
  for (std::size_t first = 0; first < interaction.size(); first += actuators) {
    for (std::uint32_t a = 0; a < actuators; ++a) {
      if (interaction[first + a] != 0) couplings_.push_back({a, interaction[first + a]});
    }
    row_ends_.push_back(couplings_.size());
  }
}

std::span<const float> LinearOptics::slopes(std::uint64_t frame, std::span<const float> command, const PollHook& poll) {
  shape_.assign(command.begin(), command.end());
  std::size_t entry = 0;
  for (std::size_t i = 0; i < row_ends_.size(); ++i) {
    float sum = 0;
    for (; entry < row_ends_[i]; ++entry) sum += couplings_[entry].response * shape_[couplings_[entry].actuator];
    slopes_[i] = sum;
    if (i % 64 == 0) poll();
  }
  for (const Wave& wave : waves_) {
    const double phase = wave.radians_per_frame * static_cast<double>(frame);
    const auto cosine = static_cast<float>(std::cos(phase));
    const auto sine = static_cast<float>(std::sin(phase));
    for (std::size_t i = 0; i < slopes_.size(); ++i) slopes_[i] += cosine * wave.cosine[i] + sine * wave.sine[i];
    poll();
  }
  return slopes_;
}

}  // namespace tau0::sim
