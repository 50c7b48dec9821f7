#include "rtc/tools/calibration/slow_sensors.hpp"

#include "rtc/base/ranges.hpp"
#include "rtc/realtime/monitoring/loss_monitor.hpp"

namespace tau0::calibration {

// One exposure may have just begun, and the next must end. A real camera may take another period to read it out, and in
// lock-step its frame may just miss the loop's.
std::size_t exposure_lag(const RemoteLoop& loop, const Sensor& sensor) {
  if (!sensor.is_slow()) return 0;
  return std::size_t{sensor.rate_divisor} * (loop.is_lock_step() ? 2 : 3) - 1;
}

std::size_t poke_lag(const RemoteLoop& loop) {
  std::size_t lag = 0;
  for (const std::size_t s : poked_sensors(loop.system()))
    lag = std::max(lag, exposure_lag(loop, loop.system().sensors[s]));
  return lag;
}

std::vector<std::size_t> poked_sensors(const System& system) {
  std::vector<std::size_t> sensors = indices_below(system.sensors.size());
  std::erase_if(sensors, [&](std::size_t s) { return system.sensors[s].is_truth; });
  return sensors;
}

std::size_t own_frames(const Sensor& sensor, std::size_t frames, std::size_t least) {
  constexpr std::size_t most_stretch = 8;  // Of the time that the frames take at the full rate.
  return std::min(frames, std::max(least, frames * most_stretch / sensor.rate_divisor));
}

bool is_lost(const System& system, std::size_t sensor, std::span<const float> slopes) {
  return system.sensors[sensor].is_optional &&
         are_lost(slopes.subspan(system.first_slope(sensor), system.sensors[sensor].slope_count()));
}

}  // namespace tau0::calibration
