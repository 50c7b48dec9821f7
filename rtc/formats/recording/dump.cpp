#include "rtc/formats/recording/dump.hpp"

#include "rtc/formats/recording/completeness.hpp"
#include "rtc/formats/recording/event_log.hpp"

namespace tau0::recording {

constexpr std::size_t dumped_events = 200;

Dump write_dump(const std::filesystem::path& folder, const Description& description, const Telemetry& telemetry,
                std::uint64_t end, const Journal& journal,
                const std::function<DumpedSets(std::uint64_t first_version)>& store_sets) {
  const System& system = description.system;
  create_directories(folder / arrays_name);
  const std::uint64_t first = description.first_serial;
  Dump dump;
  {
    // The pictures first: their ring may hold far fewer frames. Both logs are closed before any wait.
    FrameLog pictures(folder, system, telemetry, first, description.pixels_every, false);
    pictures.write_until(end);
    FrameLog frames(folder, system, telemetry, first, 0);
    frames.write_until(end);
    dump = {frames.written(), frames.extent(), {end - first - frames.written(), pictures.losses().pictures}};
  }

  const DumpedSets sets = store_sets(dump.extent ? dump.extent->first_version : 0);
  FitsLog change_log(folder / changes_name, "changes", change_columns(system), format);
  for (const ChangeRow& change : sets.changes) change_log.append(change.row);
  const Rows events = event_rows(journal.latest(dumped_events));
  FitsLog(folder / events_name, "events", event_columns(), format).append(events);
  const FitsLog takeovers(folder / takeovers_name, "takeovers", takeover_columns(system.actuator_count()), format);
  // Missing pictures are no loss here: the telemetry may keep them for fewer frames than the rows.
  const CompletenessFile completeness(folder, {.is_closed = true, .rows = dump.losses.entries});
  write_description(folder, description, sets.geometry);
  return dump;
}

}  // namespace tau0::recording
