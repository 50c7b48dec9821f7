// Dumps the seconds before a fault.
#include "rtc/formats/recording/event_log.hpp"
#include "rtc/formats/recording/recorder.hpp"

namespace tau0::recording {
namespace {

constexpr std::size_t dumped_events = 200;

void share_arrays(const std::filesystem::path& folder, const std::vector<std::string>& arrays) {
  for (const std::string& name : arrays) {
    if (exists(folder / name)) continue;
    std::error_code failure;
    create_hard_link(folder.parent_path() / name, folder / name, failure);
    if (failure) copy_file(folder.parent_path() / name, folder / name);
  }
}

}  // namespace

Losses write_dump(const std::filesystem::path& folder, Description description, const Telemetry& telemetry,
                  std::uint64_t end, const std::vector<std::string>& geometry, const Journal& journal,
                  const std::function<std::deque<ChangeRow>()>& wait_for_changes) {
  const System& system = description.system;
  create_directories(folder / arrays_name);
  description.pixels_every = telemetry.permanent_decimation();
  const std::uint64_t first = end - std::min<std::uint64_t>(end, telemetry.history());
  Losses losses;
  std::uint64_t first_version = 0;
  {
    // The pictures first: their ring may hold far fewer frames. Both logs are closed before the wait.
    FrameLog pictures(folder, system, telemetry, first, description.pixels_every, false);
    pictures.write_until(end);
    FrameLog frames(folder, system, telemetry, first, 0);
    frames.write_until(end);
    losses = {end - first - frames.written(), pictures.losses().pictures};
    first_version = frames.first_version().value_or(0);
  }

  const std::deque<ChangeRow> changes = wait_for_changes();
  FitsLog change_log(folder / changes_name, "changes", change_columns(system), format);
  for (const ChangeRow& change : changes) {
    if (change.version < first_version) continue;
    share_arrays(folder, change.arrays);
    change_log.append(change.row);
  }
  const Rows events = event_rows(journal.latest(dumped_events));
  FitsLog(folder / events_name, "events", event_columns(), format).append(events);
  const FitsLog takeovers(folder / takeovers_name, "takeovers", takeover_columns(system.actuator_count()), format);
  share_arrays(folder, geometry);
  // Missing pictures are no loss here: the telemetry may keep them for fewer frames than the rows.
  const CompletenessFile completeness(folder, {.is_closed = true, .rows = losses.entries});
  write_description(folder, description, geometry);
  return losses;
}

}  // namespace tau0::recording
