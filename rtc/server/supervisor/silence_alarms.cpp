#include "rtc/server/supervisor/silence_alarms.hpp"

#include <fmt/format.h>

namespace tau0 {

std::vector<Event> SilenceAlarms::update(std::size_t sensor, const Silences& silences, std::int64_t now_ns) {
  Reported& reported = reported_.at(sensor);
  const std::string& name = system_.sensors[sensor].name;
  std::vector<Event> events;
  const auto add = [&](EventKind kind, std::string text) { events.push_back({.kind = kind, .text = std::move(text)}); };
  const auto add_return = [&] {
    if (!reported.is_silent || (silences.is_going_on && silences.count == reported.count)) return;
    add(EventKind::note, fmt::format("sensor \"{}\" is back after {:.1f} ms", name,
                                     static_cast<double>(silences.latest_ns) / ns_per_ms));
    reported.is_silent = false;
  };
  add_return();
  if (silences.count > reported.count && now_ns >= reported.quiet_until_ns) {
    const std::uint64_t times = silences.count - reported.count;
    add(EventKind::alarm, fmt::format("sensor \"{}\" fell silent{}: no frame for {} periods ({:g} ms)", name,
                                      times > 1 ? fmt::format(" {} times", times) : "", silent_periods,
                                      silent_periods * 1000 / system_.rate_of(sensor)));
    reported = {silences.count, true, now_ns + ns_per_s};
    add_return();
  }
  return events;
}

}  // namespace tau0
