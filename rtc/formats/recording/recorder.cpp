#include "rtc/formats/recording/recorder.hpp"

#include <fmt/core.h>

#include "rtc/base/error.hpp"
#include "rtc/formats/arrays/output.hpp"
#include "rtc/formats/recording/event_log.hpp"

namespace tau0::recording {
namespace {

using namespace std::chrono_literals;

constexpr auto write_interval = 50ms;
constexpr auto retry_interval = 1s;
constexpr std::size_t most_waiting_changes = 16;  // Each may hold a matrix.
constexpr std::size_t most_recent_changes = 4096;
constexpr std::size_t most_waiting_takeover_bytes = std::size_t{64} << 20;
constexpr std::size_t most_dumps = 100;
constexpr const char* history_job = "the parameters and events";

std::string alarm_for(const std::string& job) {
  return "recording " + job;
}

}  // namespace

void refuse_existing(const std::filesystem::path& folder) {
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(folder, ignored)) {
    const std::string name = entry.path().filename();
    for (const char* start : {description_name, changes_name, events_name, takeovers_name, arrays_name, "frames-0",
                              "pixels-0", "fault-0"}) {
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
      telemetry_(telemetry),
      journal_(journal),
      store_(folder_) {
  if (keeps_frames) frames_.emplace(folder_, description_.system, telemetry, 0, description_.pixels_every);
}

void Recorder::open() {
  refuse_existing(folder_);
  prepare_folder(folder_);
  try {
    changes_.emplace(folder_ / changes_name, "changes", change_columns(description_.system), format);  // The claim.
    events_.emplace(folder_ / events_name, "events", event_columns(), format);
    takeovers_.emplace(folder_ / takeovers_name, "takeovers", takeover_columns(description_.system.actuator_count()),
                       format);
    create_directory(folder_ / arrays_name);
    geometry_ = store_geometry(description_.system, store_);
    write_description(folder_, description_, geometry_);
    write_history();
  } catch (const std::exception& error) {
    throw InputError(error.what(), "check that the disk has room");
  }
  // In the order in which they end: a dump needs the history, and the history has the others' alarms.
  if (frames_) threads_.push_back(start_job("the frames", &Recorder::write_frames));
  threads_.push_back(start_job("a fault's dump", &Recorder::write_dumps));
  threads_.push_back(start_job(history_job, &Recorder::write_history));
}

// NOLINTBEGIN(*-member-virtual-function): no job is virtual.
std::jthread Recorder::start_job(const std::string& name, void (Recorder::*job)()) {
  return std::jthread([this, name, job](const std::stop_token& stop) {
    for (bool is_last = false; !is_last;) {
      is_last = stop.stop_requested();
      std::chrono::nanoseconds pause = write_interval;
      if (job == &Recorder::write_frames) pause = std::min(pause, telemetry_.safe_pause_ns() * 1ns);
      try {
        (this->*job)();
        if (journal_.clear(alarm_for(name))) journal_.write(EventKind::note, "recording " + name + " works again");
      } catch (const std::exception& error) {
        journal_.raise(alarm_for(name),
                       fmt::format("recording {} fails, and the loop goes on: {}", name, error.what()));
        pause = retry_interval;
      }
      std::unique_lock lock(mutex_);
      const bool wakes_on_change = job == &Recorder::write_history && pause == write_interval;
      progress_.wait_for(lock, stop, pause, [&] { return wakes_on_change && !waiting_changes_.empty(); });
    }
  });
}
// NOLINTEND(*-member-virtual-function)

void Recorder::finish() noexcept {
  if (threads_.empty()) return;
  for (std::jthread& thread : threads_) thread = {};
  threads_.clear();
  if (frames_) {
    written_frames_ = frames_->written();
    lost_pictures_ = frames_->losses().pictures;
    lost_frames_ = telemetry_.entries().end() - written_frames_;
  }
  lost_changes_ += waiting_changes_.size();
  frames_.reset();
  changes_.reset();
  events_.reset();
  takeovers_.reset();
}

std::string Recorder::summary() const {
  std::string text = folder_.string();
  const auto add = [&](std::uint64_t count, const char* what) {
    if (count > 0) text += fmt::format("{} {} {}", text == folder_.string() ? ":" : ",", count, what);
  };
  add(written_frames_, "rows of frames");
  add(dumps_, dumps_ == 1 ? "dump of a fault" : "dumps of faults");
  add(lost_frames_, "rows LOST");
  add(lost_pictures_, "pictures LOST");
  add(lost_changes_, "parameter sets LOST");
  return text;
}

void Recorder::note_change(const Change& change) {
  const std::scoped_lock lock(mutex_);
  // The newest is the one that frames will name once the disk works again.
  if (waiting_changes_.size() == most_waiting_changes) {
    waiting_changes_.pop_back();
    ++lost_changes_;
  }
  waiting_changes_.push_back(change);
  progress_.notify_all();
}

void Recorder::note_command(std::uint32_t frame, std::span<const float> command) {
  const std::scoped_lock lock(mutex_);
  if (waiting_takeovers_.bytes().size() < most_waiting_takeover_bytes) put_takeover(waiting_takeovers_, frame, command);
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
  frames_->write_until(telemetry_.entries().end());
  written_frames_ = frames_->written();
  const Losses& losses = frames_->losses();
  if (losses.entries + losses.pictures == reported_losses_ || now_ns() < quiet_until_ns_) return;
  reported_losses_ = losses.entries + losses.pictures;
  quiet_until_ns_ = now_ns() + 10 * ns_per_s;
  journal_.write(EventKind::alarm,
                 fmt::format("the recording could not keep up: it lacks {} rows and {} pictures so far", losses.entries,
                             losses.pictures));
}

void Recorder::write_history() {
  std::unique_lock lock(mutex_);
  while (!waiting_changes_.empty()) {
    Change change = waiting_changes_.front();
    lock.unlock();
    ChangeRow row = make_row(description_.system, change, store_);
    changes_->append(row.row);
    lock.lock();
    waiting_changes_.pop_front();
    if (recent_changes_.size() == most_recent_changes) recent_changes_.pop_front();
    recent_changes_.push_back(std::move(row));
    progress_.notify_all();
    lock.unlock();
    change = {};  // Freeing a matrix takes long, and the watchdog needs the lock.
    lock.lock();
  }
  if (takeovers_taken_.bytes().empty()) std::swap(takeovers_taken_, waiting_takeovers_);
  lock.unlock();
  takeovers_->append(takeovers_taken_);
  takeovers_taken_.clear();

  std::uint64_t read = events_read_;
  events_->append(event_rows(journal_.read(read)));
  events_read_ = read;
}

void Recorder::write_dumps() {
  std::unique_lock lock(mutex_);
  while (!faults_.empty()) {
    const Fault fault = faults_.front();
    faults_.pop_front();  // It is not tried again: by then the seconds would be gone.
    if (faults_seen_ == most_dumps) continue;
    lock.unlock();
    try {
      dump(fault);
    } catch (const std::exception& error) {
      journal_.write(EventKind::alarm, std::string("the seconds before the fault were not dumped: ") + error.what());
    }
    lock.lock();
  }
}

void Recorder::dump(const Fault& fault) {
  Description description = description_;
  description.fault = fault.reason;
  const std::filesystem::path folder = folder_ / fmt::format("fault-{:04}", ++faults_seen_);
  const Losses losses = write_dump(folder, std::move(description), telemetry_, fault.end, geometry_, journal_, [&] {
    std::unique_lock lock(mutex_);
    progress_.wait_for(lock, 10s, [&] { return waiting_changes_.empty() || !faults_.empty(); });
    return recent_changes_;
  });
  ++dumps_;
  std::string text = "the seconds before the fault are in " + folder.string();
  if (losses.entries + losses.pictures > 0)
    text += fmt::format(", but for {} rows and {} pictures that were overwritten", losses.entries, losses.pictures);
  journal_.write(EventKind::note, text + (faults_seen_ == most_dumps ? "; later faults get no dump" : ""));
}

}  // namespace tau0::recording
