// Reads what the guard has counted for each actuator and each window. For any thread.
#pragma once

#include "rtc/base/ranges.hpp"
#include "rtc/realtime/monitoring/guard.hpp"

namespace tau0 {

inline std::vector<std::uint64_t> saturated_commands_of(const System& system, const Guard& guard, std::size_t mirror) {
  const std::size_t first = system.first_actuator(mirror);
  return mapped(indices_below(system.mirrors[mirror].actuators),
                [&](std::size_t a) { return guard.saturation().saturated_commands(first + a); });
}

/// Empty for a sensor without windows.
inline std::vector<std::uint64_t> dark_frames_of(const System& system, const Guard& guard, std::size_t sensor) {
  if (system.sensors[sensor].type != SensorType::shack_hartmann) return {};
  const std::size_t first = system.first_slope(sensor);
  return mapped(indices_below(system.sensors[sensor].subapertures.size()),
                [&](std::size_t window) { return guard.dark_frames(first + window); });
}

}  // namespace tau0
