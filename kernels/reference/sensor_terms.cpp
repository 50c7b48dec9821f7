#include <algorithm>

#include "kernels/reference/stages.hpp"

namespace tau0::reference {

bool is_lost(const Sensor& sensor, const Verdict& verdict) noexcept {
  return sensor.is_optional && verdict.outcome != Outcome::sent;
}

Verdict check_sensors(const System& system, std::span<const Verdict> sensors, LoopMode mode) noexcept {
  Verdict verdict;
  std::vector<std::size_t> dark;
  std::vector<std::size_t> lost_at_full_rate;
  for (std::size_t s = 0; s < sensors.size(); ++s) {
    if (is_lost(system.sensors[s], sensors[s])) {
      if (!system.sensors[s].is_slow()) lost_at_full_rate.push_back(s);
      continue;
    }
    if (sensors[s].outcome == Outcome::held_non_finite) return {sensors[s].outcome, static_cast<std::uint8_t>(s)};
    verdict.dark_windows += sensors[s].dark_windows;
    if (sensors[s].outcome == Outcome::held_dark) dark.push_back(s);
  }
  if (std::ssize(lost_at_full_rate) == std::ranges::count(system.sensors, 1U, &Sensor::rate_divisor))
    dark.push_back(lost_at_full_rate[0]);
  if (dark.empty() || mode == LoopMode::open || mode == LoopMode::hold) return verdict;
  if (mode != LoopMode::reconstruct) verdict.outcome = Outcome::held_dark;
  verdict.sensor = static_cast<std::uint8_t>(dark[0]);
  return verdict;
}

void SensorPast::take(const SensorCalibration& calibration, std::span<const double> slopes, bool is_new) {
  if (!is_new && !inputs.empty()) {
    inputs.erase(inputs.begin());
    outputs.erase(outputs.begin());
  }
  inputs.emplace(inputs.begin(), slopes.begin(), slopes.end());
  outputs.emplace(outputs.begin(), slopes.size());
  for (std::size_t k = 0; k < inputs.size(); ++k) {
    for (std::size_t i = 0; i < slopes.size(); ++i) {
      if (k < calibration.numerator.size()) outputs[0][i] += calibration.numerator[k] * inputs[k][i];
      if (k > 0 && k < calibration.denominator.size()) outputs[0][i] -= calibration.denominator[k] * outputs[k][i];
    }
  }
  inputs.resize(std::min<std::size_t>(inputs.size(), history_depth + 1));
  outputs.resize(inputs.size());
}

}  // namespace tau0::reference
