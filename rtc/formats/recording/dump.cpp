#include "rtc/formats/recording/dump.hpp"

#include "rtc/formats/recording/event_log.hpp"

namespace tau0::recording {

constexpr std::size_t dumped_events = 200;

Dump::Dump(std::filesystem::path folder, Description description, const Telemetry& telemetry, std::uint64_t end)
    : folder_(std::move(folder)), description_(std::move(description)) {
  create_directories(folder_ / arrays_name);
  description_.pixels_every = telemetry.permanent_decimation();
  const std::uint64_t first = end - std::min<std::uint64_t>(end, telemetry.history());
  // The pictures first: their ring may hold far fewer frames.
  FrameLog pictures(folder_, description_.system, telemetry, first, description_.pixels_every, false);
  pictures.write_until(end);
  FrameLog frames(folder_, description_.system, telemetry, first, 0);
  frames.write_until(end);
  losses_ = {end - first - frames.written(), pictures.losses().pictures};
  first_version_ = frames.first_version().value_or(0);
}

void Dump::share(const std::vector<std::string>& arrays) const {
  for (const std::string& name : arrays) {
    if (exists(folder_ / name)) continue;
    std::error_code failure;
    create_hard_link(folder_.parent_path() / name, folder_ / name, failure);
    if (failure) copy_file(folder_.parent_path() / name, folder_ / name);
  }
}

void Dump::complete(const std::vector<std::string>& geometry, const std::deque<ChangeRow>& changes,
                    const Journal& journal) {
  const System& system = description_.system;
  FitsLog change_log(folder_ / changes_name, "changes", change_columns(system), format);
  for (const ChangeRow& change : changes) {
    if (change.version < first_version_) continue;
    share(change.arrays);
    change_log.append(change.row);
  }
  Rows events;
  for (const Event& event : journal.latest(dumped_events)) put_event(events, event);
  FitsLog(folder_ / events_name, "events", event_columns(), format).append(events);
  const FitsLog takeovers(folder_ / takeovers_name, "takeovers", takeover_columns(system.actuator_count()), format);
  share(geometry);
  write_description(folder_, description_, geometry);
}

}  // namespace tau0::recording
