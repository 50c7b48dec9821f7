#include "rtc/server/supervisor/lost_sensors.hpp"

#include <fmt/format.h>

namespace tau0 {

void LostSensors::follow() {
  const std::shared_ptr<const Parameters> set = parameter_server_.loop_state().parameters;
  const std::optional<std::size_t> sensor = wanted(*set);
  const bool is_swapping = swap_.valid() && swap_.wait_for(std::chrono::seconds(0)) != std::future_status::ready;
  if (sensor != set->lost_sensor && !is_swapping) {
    swap_ = std::async(std::launch::async, [this, sensor] { swap(sensor); });
    if (config_.is_lock_step) swap_.get();
  }
  for (std::size_t s = 0; s < config_.system.sensors.size(); ++s) {
    if (config_.system.sensors[s].is_optional) update_alarm(s, *set);
  }
}

// In an open loop the stars come and go with each calibration and each new target.
void LostSensors::update_alarm(std::size_t sensor, const Parameters& set) {
  const std::string& name = config_.system.sensors[sensor].name;
  const SensorState state = guard_.sensor_state(sensor);
  if (is_lost(state) && set.mode == LoopMode::closed) {
    journal_.set_alarm("lost " + name, fmt::format("sensor \"{}\" is {}, and the loop goes on without it", name,
                                                   sensor_state_names.at(static_cast<std::size_t>(state))));
  } else if (journal_.clear("lost " + name) && !is_lost(state)) {
    journal_.write(EventKind::note, fmt::format("sensor \"{}\" is back, and fades in", name));
  }
}

std::optional<std::size_t> LostSensors::wanted(const Parameters& set) const {
  const auto needs_matrix = [&](std::size_t s) {
    return is_lost(guard_.sensor_state(s)) && set.sensors[s].without.matrix;
  };
  if (set.lost_sensor && needs_matrix(*set.lost_sensor)) return set.lost_sensor;
  for (std::size_t s = 0; set.mode == LoopMode::closed && s < set.sensors.size(); ++s) {
    if (needs_matrix(s)) return s;
  }
  return std::nullopt;
}

void LostSensors::swap(std::optional<std::size_t> sensor) noexcept {
  try {
    parameter_server_.leave_out(sensor);
    journal_.clear("matrix");
  } catch (const std::exception& error) {
    journal_.set_alarm("matrix", std::string("the matrix for a lost sensor could not be swapped: ") + error.what());
  }
}

}  // namespace tau0
