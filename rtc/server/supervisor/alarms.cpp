#include "rtc/server/supervisor/alarms.hpp"

#include <fmt/core.h>

#include "rtc/base/clock.hpp"

namespace tau0 {

std::vector<Event> Alarms::update(std::size_t sensor, const Silences& silences, std::int64_t now_ns) {
  Told& told = told_.at(sensor);
  const std::string& name = system_.sensors[sensor].name;
  std::vector<Event> events;
  const auto tell = [&](EventKind kind, std::string text) {
    events.push_back({.kind = kind, .text = std::move(text)});
  };
  const auto tell_return = [&] {
    if (!told.is_silent || (silences.is_going_on && silences.count == told.count)) return;
    tell(EventKind::note, fmt::format("sensor \"{}\" is back after {:.1f} ms", name,
                                      static_cast<double>(silences.latest_ns) / ns_per_ms));
    told.is_silent = false;
  };
  tell_return();
  if (silences.count > told.count && now_ns >= told.quiet_until_ns) {
    const std::uint64_t times = silences.count - told.count;
    tell(EventKind::alarm, fmt::format("sensor \"{}\" fell silent{}: no frame for {} periods ({:g} ms)", name,
                                       times > 1 ? fmt::format(" {} times", times) : "", silent_periods,
                                       silent_periods * 1000 / system_.rate_hz));
    told = {silences.count, true, now_ns + ns_per_s};
    tell_return();
  }
  return events;
}

}  // namespace tau0
