#include "rtc/formats/recording/recorder.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "rtc/base/error.hpp"
#include "rtc/formats/arrays/output.hpp"
#include "rtc/formats/recording/dump.hpp"
#include "rtc/formats/recording/event_log.hpp"
#include "rtc/model/keys.hpp"

namespace tau0::recording {
namespace {

using namespace std::chrono_literals;

constexpr auto write_interval = 50ms;
constexpr auto retry_interval = 1s;
// Parameter sets wait for the disk while they are within either of these.
constexpr std::size_t most_waiting_changes = 16;
constexpr std::size_t most_waiting_change_bytes = std::size_t{256} << 20;
constexpr std::size_t most_recent_changes = 4096;
constexpr std::size_t most_waiting_takeover_bytes = std::size_t{64} << 20;
constexpr std::size_t most_dumps = 100;
constexpr const char* frame_job = "the frames";
constexpr const char* dump_job = "a fault's dump";
constexpr const char* history_job = "the parameters and events";
constexpr const char* removed_files = "into removed files";

/// As links to those of the recording that the dump lies in, or as copies where there are no links.
void share_arrays(const std::filesystem::path& folder, const std::vector<std::string>& arrays) {
  for (const std::string& name : arrays) {
    if (exists(folder / name)) continue;
    std::error_code failure;
    create_hard_link(folder.parent_path() / name, folder / name, failure);
    if (failure) copy_file(folder.parent_path() / name, folder / name);
  }
}

}  // namespace

std::size_t added_bytes(const System& system, const Parameters& set, const Parameters* other) {
  constexpr std::size_t overhead_bytes = 4096;
  std::size_t values = 0;
  for (const LiveKey& key : stored_keys(system)) {
    if (key.row->storage == Storage::scalar || key.row->storage == Storage::matrix) continue;
    const std::span<const float> array = key.stored(set);
    if (other == nullptr || array.data() != key.stored(*other).data()) values += array.size();
  }
  if (other == nullptr || set.matrix != other->matrix) values += system.output_count() * system.slope_count();
  const SharedArray& product = set.pseudo_open_loop.product;
  if (product && (other == nullptr || product != other->pseudo_open_loop.product)) values += product->size();
  return overhead_bytes + values * sizeof(float);
}

void refuse_existing(const std::filesystem::path& folder) {
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(folder, ignored)) {
    const std::string name = entry.path().filename();
    for (const char* start : {description_name, completeness_name, changes_name, events_name, takeovers_name,
                              arrays_name, "frames-0", "pixels-0", "fault-0"}) {
      if (!name.starts_with(start)) continue;
      throw InputError(fmt::format("{} exists already", entry.path().string()),
                       "a recording is never overwritten: pick another folder");
    }
  }
}

Recorder::Recorder(std::filesystem::path folder, Description description, bool keeps_frames, const Telemetry& telemetry,
                   Journal& journal)
    : folder_(std::move(folder)),
      description_(std::move(description)),
      keeps_frames_(keeps_frames),
      telemetry_(telemetry),
      journal_(journal),
      store_(folder_) {}

std::string Recorder::alarm_for(const std::string& job) const {
  return fmt::format("recording {}{}", job, keeps_frames_ ? "" : " for dumps");
}

void Recorder::open(std::uint64_t first_serial) {
  description_.first_serial = first_serial;
  if (first_serial > 0) journal_.read(events_read_);
  earlier_events_ = events_read_;
  refuse_existing(folder_);
  prepare_folder(folder_);
  try {
    changes_.emplace(folder_ / changes_name, "changes", change_columns(description_.system), format);  // The claim.
    events_.emplace(folder_ / events_name, "events", event_columns(), format);
    takeovers_.emplace(folder_ / takeovers_name, "takeovers", takeover_columns(description_.system.actuator_count()),
                       format);
    completeness_.emplace(folder_);  // Before the description, since a recording without it passes for an old one.
    create_directory(folder_ / arrays_name);
    geometry_ = store_geometry(description_.system, store_);
    write_description(folder_, description_, geometry_);
    removals_.emplace(folder_);
    if (keeps_frames_) {  // Before the sets, since a large matrix may take longer than the telemetry lasts.
      frames_.emplace(folder_, description_.system, telemetry_, first_serial, description_.pixels_every);
      frame_thread_ = start_job(frame_job, &Recorder::write_frames, &Recorder::count_lost_frames);
    }
    write_history();
  } catch (const std::exception& error) {
    end_frames();
    throw InputError(error.what(), "check that the disk has room");
  }
  // In the order in which they end: a dump needs the history, and the history has the others' alarms.
  threads_.push_back(start_job(dump_job, &Recorder::write_dumps, nullptr));
  threads_.push_back(start_job(history_job, &Recorder::write_history, &Recorder::count_lost_history));
}

// NOLINTBEGIN(*-member-virtual-function): no job is virtual.
std::jthread Recorder::start_job(const std::string& name, void (Recorder::*job)(), void (Recorder::*count)(bool)) {
  return std::jthread([this, name, job, count](const std::stop_token& stop) {
    for (bool is_last = false; !is_last;) {
      is_last = stop.stop_requested();
      std::chrono::nanoseconds pause = write_interval;
      if (job == &Recorder::write_frames) pause = std::min(pause, telemetry_.safe_pause_ns() * 1ns);
      bool has_failed = false;
      try {
        (this->*job)();
        if (journal_.clear(alarm_for(name))) journal_.write(EventKind::note, "recording " + name + " works again");
      } catch (const std::exception& error) {
        journal_.raise(alarm_for(name),
                       fmt::format("recording {} fails, and the loop goes on: {}", name, error.what()));
        pause = retry_interval;
        has_failed = true;
      }
      if (count != nullptr) (this->*count)(has_failed);
      std::unique_lock lock(mutex_);
      const bool wakes_on_change = job == &Recorder::write_history && pause == write_interval;
      progress_.wait_for(lock, stop, pause, [&] { return wakes_on_change && !waiting_changes_.empty(); });
    }
  });
}
// NOLINTEND(*-member-virtual-function)

void Recorder::end_frames() noexcept {
  frame_thread_ = {};
  if (frames_) extent_ = frames_->extent();
  frames_.reset();
}

void Recorder::clear_alarms() {
  for (const char* job : {frame_job, dump_job, history_job, removed_files}) journal_.clear(alarm_for(job));
}

void Recorder::finish() noexcept {
  if (threads_.empty()) return;
  end_frames();
  for (std::jthread& thread : threads_) thread = {};
  threads_.clear();
  changes_.reset();
  events_.reset();
  takeovers_.reset();
  if (completeness_ && !completeness_->update([](Completeness& state) { state.is_closed = true; }))
    completeness_->update([](Completeness& state) { ++state.files; });
}

void Recorder::note_change(const Change& change) {
  const std::scoped_lock lock(mutex_);
  // The newest is the one that frames will name once the disk works again.
  if (waiting_changes_.size() >= most_waiting_changes && waiting_change_bytes_ >= most_waiting_change_bytes) {
    waiting_change_bytes_ -= waiting_changes_.back().bytes;
    waiting_changes_.pop_back();
    ++lost_changes_;
  }
  const Parameters* before = waiting_changes_.empty() ? nullptr : waiting_changes_.back().change.parameters.get();
  waiting_changes_.push_back({change, added_bytes(description_.system, *change.parameters, before)});
  waiting_change_bytes_ += waiting_changes_.back().bytes;
  progress_.notify_all();
}

void Recorder::note_command(std::uint32_t frame, std::span<const float> command) {
  const std::scoped_lock lock(mutex_);
  const bool has_room = waiting_takeovers_.bytes().size() < most_waiting_takeover_bytes;
  if (has_room) put_takeover(waiting_takeovers_, frame, command);
  ++(has_room ? waiting_takeover_count_ : lost_takeovers_);
}

void Recorder::note_fault(const std::string& reason) {
  const std::scoped_lock lock(mutex_);
  if (faults_.size() < most_dumps) faults_.push_back({reason, telemetry_.entries().end()});
  progress_.notify_all();
}

void Recorder::wait_for_room() {
  std::unique_lock lock(mutex_);
  if (journal_.alarms().contains(alarm_for(history_job))) return;
  progress_.wait_for(lock, 10s, [&] { return waiting_changes_.size() < most_waiting_changes / 4; });
}

void Recorder::write_frames() {
  due_frames_ = telemetry_.entries().end();
  frames_->write_until(due_frames_);
  const Losses& losses = frames_->losses();
  if (losses.entries + losses.pictures == reported_losses_ || now_ns() < quiet_until_ns_) return;
  reported_losses_ = losses.entries + losses.pictures;
  quiet_until_ns_ = now_ns() + 10 * ns_per_s;
  journal_.write(EventKind::alarm,
                 fmt::format("the recording could not keep up: it lacks {} rows and {} pictures so far", losses.entries,
                             losses.pictures));
}

void Recorder::count_lost_frames(bool /*has_failed*/) {
  written_frames_ = removals_->kept_rows(frames_->written());
  completeness_->update([&](Completeness& state) {
    state.rows = due_frames_ - description_.first_serial - written_frames_;
    state.pictures = frames_->losses().pictures;
  });
}

void Recorder::write_history() {
  std::unique_lock lock(mutex_);
  while (!waiting_changes_.empty()) {
    Change change = waiting_changes_.front().change;
    lock.unlock();
    ChangeRow row = make_row(description_.system, change, store_);
    changes_->append(row.row);
    lock.lock();
    waiting_change_bytes_ -= waiting_changes_.front().bytes;
    waiting_changes_.pop_front();
    if (recent_changes_.size() == most_recent_changes) recent_changes_.pop_front();
    recent_changes_.push_back(std::move(row));
    progress_.notify_all();
    lock.unlock();
    change = {};  // Freeing a matrix takes long, and the watchdog needs the lock.
    lock.lock();
  }
  if (takeovers_taken_.bytes().empty()) {
    std::swap(takeovers_taken_, waiting_takeovers_);
    takeovers_taken_count_ = std::exchange(waiting_takeover_count_, 0);
  }
  lock.unlock();
  takeovers_->append(takeovers_taken_);
  takeovers_taken_.clear();
  takeovers_taken_count_ = 0;

  std::uint64_t read = events_read_;
  const std::vector<Event> events = journal_.read(read);
  events_->append(event_rows(events));
  events_read_ = read;
  events_written_ += events.size();
}

void Recorder::count_lost_history(bool has_failed) {
  const std::set<std::string> removed = removals_->check();
  if (!removed.empty()) {
    journal_.set_alarm(alarm_for(removed_files),
                       fmt::format("files of the recording in {} were removed, and all that goes into them is lost: {}",
                                   folder_.string(), fmt::join(removed, ", ")));
  }
  std::uint64_t due_events = events_read_;
  if (has_failed) journal_.read(due_events);
  std::unique_lock lock(mutex_);
  const std::uint64_t changes = lost_changes_ + (has_failed ? waiting_changes_.size() : 0);
  const std::uint64_t takeovers = lost_takeovers_ + (has_failed ? takeovers_taken_count_ + waiting_takeover_count_ : 0);
  lock.unlock();  // The watchdog needs it, and must not wait for the disk.
  completeness_->update([&](Completeness& state) {
    state.parameter_sets = changes;
    state.takeovers = takeovers;
    state.events = due_events - earlier_events_ - events_written_;
    state.files = removed.size();
  });
}

void Recorder::write_dumps() {
  std::unique_lock lock(mutex_);
  while (!faults_.empty()) {
    const Fault fault = faults_.front();
    faults_.pop_front();  // It is not tried again: by then the seconds would be gone.
    if (faults_seen_ == most_dumps) continue;
    lock.unlock();
    bool is_whole = false;
    try {
      is_whole = dump(fault);
    } catch (const std::exception& error) {
      journal_.write(EventKind::alarm, std::string("the seconds before the fault were not dumped: ") + error.what());
    }
    if (!is_whole) completeness_->update([](Completeness& state) { ++state.dumps; });
    lock.lock();
  }
}

bool Recorder::dump(const Fault& fault) {
  Description description = description_;
  description.fault = fault.reason;
  const std::uint64_t first = fault.end - std::min<std::uint64_t>(fault.end, telemetry_.history());
  description.first_serial = std::clamp(description.first_serial, first, fault.end);
  if (const std::uint32_t every = telemetry_.permanent_decimation();
      every != 0 && (description.pixels_every == 0 || every < description.pixels_every))
    description.pixels_every = every;
  const std::filesystem::path folder = folder_ / fmt::format("fault-{:04}", ++faults_seen_);
  const auto store_sets = [&](std::uint64_t first_version) {
    DumpedSets sets{geometry_};
    std::unique_lock lock(mutex_);
    progress_.wait_for(lock, 10s, [&] { return waiting_changes_.empty() || !faults_.empty(); });
    std::ranges::copy_if(recent_changes_, std::back_inserter(sets.changes),
                         [&](const ChangeRow& change) { return change.version >= first_version; });
    lock.unlock();
    share_arrays(folder, geometry_.files());
    for (const ChangeRow& change : sets.changes) share_arrays(folder, change.arrays);
    return sets;
  };
  const Losses losses = write_dump(folder, description, telemetry_, fault.end, journal_, store_sets).losses;
  ++dumps_;
  std::string text = "the seconds before the fault are in " + folder.string();
  if (losses.entries + losses.pictures > 0)
    text += fmt::format(", but for {} rows and {} pictures that were overwritten", losses.entries, losses.pictures);
  journal_.write(EventKind::note, text + (faults_seen_ == most_dumps ? "; later faults get no dump" : ""));
  return losses.entries == 0;
}

}  // namespace tau0::recording
