#include "rtc/server/supervisor/fault_alarms.hpp"

#include <fmt/format.h>

#include "rtc/realtime/stages/python_law.hpp"

namespace tau0 {
namespace {

std::string why_held(const System& system, const StandingFault& fault) {
  const std::string sensor =
      fault.culprit < system.sensors.size() ? fmt::format("sensor \"{}\"", system.sensors[fault.culprit].name) : "";
  switch (fault.outcome) {
    case Outcome::held_dark:
      return fmt::format(
          "the light is gone, and {} is dark. If it is only much fainter, open the loop and close it "
          "again, or lower its min_flux or safety.min_light",
          sensor);
    case Outcome::held_non_finite:
      for (const Plugin& plugin : system.plugins) {
        if (plugin.sensor.value_or(no_sensor) != fault.culprit) continue;
        return fmt::format("the plug-in \"{}\" gets or gives values that are not finite, or leaves some unwritten",
                           plugin.name);
      }
      return sensor.empty() ? "the control law's results are not finite. Check the matrix and the filter"
                            : sensor + " gives values that are not finite";
    case Outcome::held_plugin:
      if (sensor.empty() && std::ranges::any_of(system.plugins, is_python_law))
        return "the Python control law gives no result within its deadline_us. Check that tau0.run_law is running";
      return fmt::format("the plug-in {} fails, or takes longer than its deadline_us",
                         sensor.empty() ? "in the filter's place" : "of " + sensor);
    default: break;
  }
  if (fault.culprit < system.sensors.size() && system.sensors[fault.culprit].is_slow()) {
    return fmt::format(
        R"({} sends no whole frames at {:g} Hz. Check its camera and its rate_hz, or make it "optional")", sensor,
        system.rate_of(fault.culprit));
  }
  const char* cure =
      "If it is sending, the cameras count differently or one has restarted: restart them together, or set "
      "frame_offset";
  if (fault.outcome == Outcome::held_incomplete)
    return fmt::format("the frames of {} are incomplete. Check its network, and its width and height{}", sensor,
                       system.sensors.size() > 1 ? std::string(". ") + cure : "");
  return fmt::format("{} lacks the others' frames, or is behind them. {}", sensor.empty() ? "a sensor" : sensor, cure);
}

std::string describe(const System& system, Fault kind, const StandingFault& fault) {
  switch (kind) {
    case Fault::held:
      return fmt::format("frames are held and no commands leave, since frame {}: {}", fault.first_frame,
                         why_held(system, fault));
    case Fault::frozen:
      return fmt::format(
          "sensor \"{}\" is frozen, since frame {}: it repeats one picture though the mirrors have "
          "moved, so they are held. Restart its camera",
          system.sensors[fault.culprit].name, fault.first_frame);
    case Fault::refused:
      return fmt::format("the sink of mirror \"{}\" refuses commands, since frame {}. Check its host and its link",
                         system.mirrors[fault.culprit].name, fault.first_frame);
    case Fault::mostly_dark: break;
  }
  return fmt::format("most windows of sensor \"{}\" are dark, since frame {}. Check the pupil's light",
                     system.sensors[fault.culprit].name, fault.first_frame);
}

}  // namespace

void update_fault_alarms(const System& system, const Guard& guard, Journal& journal) {
  constexpr std::array<const char*, fault_kinds> names{"held", "frozen", "refused", "mostly dark"};
  constexpr std::array<const char*, fault_kinds> ends{
      "commands leave again", "the camera is no longer taken for frozen", "the mirrors take their commands again",
      "the alarm for dark windows has ended"};
  for (std::size_t index = 0; index < fault_kinds; ++index) {
    const auto kind = static_cast<Fault>(index);
    if (const StandingFault fault = guard.fault(kind); fault.stands) {
      journal.set_alarm(names.at(index), describe(system, kind, fault));
    } else if (journal.clear(names.at(index))) {
      journal.write(EventKind::note, ends.at(index));
    }
  }
}

}  // namespace tau0
