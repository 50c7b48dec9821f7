#include "rtc/server/supervisor/recordings.hpp"

#include <fmt/format.h>
#include <sys/stat.h>

#include <cerrno>

#include "rtc/formats/arrays/output.hpp"
#include "rtc/formats/recording/dump.hpp"
#include "rtc/server/supervisor/supervisor.hpp"

namespace tau0 {
namespace {

constexpr std::size_t most_name_bytes = 200;

void check_recording_name(const std::string& name) {
  const bool is_plain = std::ranges::none_of(
      name, [](unsigned char letter) { return letter < ' ' || letter == 0x7f || letter == '/' || letter == '\\'; });
  if (is_plain && !name.empty() && !name.starts_with('.') && name.size() <= most_name_bytes) return;
  throw InputError(fmt::format("a recording's name needs 1 to {} bytes, with no slash, backslash or control character, "
                               "and no dot at its start",
                               most_name_bytes),
                   "it names one folder within the controller's --record-root");
}

/// "2027-01-02T031200.123Z", since some file systems have no colons.
std::string name_of_time() {
  std::string name = utc_text(utc_ns());
  std::erase(name, ':');
  return name;
}

}  // namespace

void RecordingOptions::check() const {
  if (record && dump) throw InputError("--dump cannot go with --record, which dumps faults too");
  if (record) with_context("--record", [&] { recording::refuse_existing(*record); });
  if (dump) with_context("--dump", [&] { recording::refuse_existing(*dump); });
  if (!record && !dump && pixels_every > 0) {
    throw InputError("--record-pixels needs --record or --dump",
                     root ? "give --pixels to tau0 ctl record start, or set telemetry.pixels_every" : "");
  }
}

Recordings::Recordings(RecordingOptions options, recording::Description description, Telemetry& telemetry,
                       Journal& journal)
    : options_(std::move(options)), description_(std::move(description)), telemetry_(telemetry), journal_(journal) {
  description_.pixels_every = options_.pixels_every;
  if (options_.record)
    frames_ = std::make_shared<recording::Recorder>(*options_.record, description_, true, telemetry, journal);
  if (options_.dump)
    dumps_ = std::make_shared<recording::Recorder>(*options_.dump, description_, false, telemetry, journal);
  if (options_.root) sets_.emplace(description_.system, telemetry);
}

void Recordings::open() {
  if (options_.root) with_context("--record-root", [&] { prepare_folder(*options_.root); });
  if (frames_) with_context("--record", [&] { frames_->open(0); });
  if (dumps_) with_context("--dump", [&] { dumps_->open(0); });
}

void Recordings::free_old_sets() {
  std::vector<Change> old;  // Before the lock, so that they are freed without it.
  const std::scoped_lock lock(mutex_);
  if (sets_) old = sets_->take_old();
}

RecordingState Recordings::conclude(recording::Recorder& recorder) {
  recorder.finish();
  const recording::Completeness state = recorder.completeness();
  if (!report_ || report_->loss.empty())
    report_ = {recorder.folder(), recorder.written_frames(), recorder.dumps(), state.losses(), state.loss_text()};
  return {recorder.folder(), recorder.written_frames(), recorder.extent(), state.loss_text()};
}

std::optional<RecordingReport> Recordings::finish() {
  const std::scoped_lock operating(operation_mutex_);
  has_ended_ = true;
  for (const SharedRecorder& recorder : open_recorders()) conclude(*recorder);
  return report_;
}

RecordingState Recordings::write_new(const std::optional<std::string>& name,
                                     const std::function<RecordingState(const std::filesystem::path&)>& write) {
  if (has_ended_) throw Conflict("the loop has ended");
  if (!options_.root) throw Conflict("this controller has no folder for recordings", "start it with --record-root DIR");
  if (name) check_recording_name(*name);
  const std::filesystem::path folder = std::filesystem::path(*options_.root) / name.value_or(name_of_time());
  prepare_folder(*options_.root);  // It may have been moved away during the night.
  // This fails for anything of that name, a link too.
  if (mkdir(folder.c_str(), ACCESSPERMS) != 0) {
    if (errno != EEXIST) fail_to_write(folder, system_message(errno));
    throw InputError(folder.string() + " exists already", "a recording is never overwritten: pick another name");
  }
  try {
    return write(folder);
  } catch (...) {
    std::error_code ignored;
    remove_all(folder, ignored);
    throw;
  }
}

Recordings::SharedRecorder Recordings::detach() {
  telemetry_.record_pixels(0);
  const std::scoped_lock lock(mutex_);
  return std::exchange(frames_, nullptr);
}

RecordingState Recordings::start(Supervisor& loop, const std::optional<std::string>& name, std::uint32_t pixels_every) {
  const std::scoped_lock operating(operation_mutex_);
  if (const auto running = current())
    throw Conflict("a recording is running already, in " + running->folder, "tau0 ctl record stop ends it");
  return write_new(name, [&](const std::filesystem::path& folder) {
    recording::Description description = description_;
    description.pixels_every = pixels_every;
    const auto recorder = std::make_shared<recording::Recorder>(folder, description, true, telemetry_, journal_);
    with_context("pixels", [&] { telemetry_.record_pixels(pixels_every); });
    {
      const std::scoped_lock lock(mutex_);
      recorder->note_change(sets_->newest());
      frames_ = recorder;
    }
    try {
      loop.settle();  // Every later frame has its pixels, and a set that the recorder knows.
      recorder->open(telemetry_.entries().end());
    } catch (...) {
      detach()->clear_alarms();
      throw;
    }
    journal_.write(EventKind::note, "a recording has begun in " + folder.string());
    return RecordingState{folder};
  });
}

RecordingState Recordings::stop(Supervisor& loop) {
  const std::scoped_lock operating(operation_mutex_);
  if (has_ended_) throw Conflict("the loop has ended");
  if (!frames_) throw Conflict("no recording is running", "tau0 ctl record start NAME begins one");
  loop.settle();
  frames_->end_frames();
  loop.settle();  // For the last frame's set.
  const SharedRecorder recorder = detach();
  RecordingState state = conclude(*recorder);
  recorder->clear_alarms();
  journal_.write(state.loss.empty() ? EventKind::note : EventKind::alarm,
                 fmt::format("the recording in {} has ended, with {} rows{}{}", state.folder, state.rows,
                             state.loss.empty() ? "" : ": ", state.loss));
  return state;
}

// Frames and not the clock count the seconds, so that they are the same in lock-step, and after a camera has stopped.
std::uint64_t Recordings::first_saved(std::uint64_t end, std::uint64_t version, std::optional<double> seconds) const {
  double frames = std::round(seconds.value_or(INFINITY) * description_.system.rate_hz);
  std::array<std::byte, sizeof(EntryHead)> bytes{};
  std::uint64_t first = end;
  while (first > 0 && end - first < telemetry_.history() && frames > 0 && telemetry_.entries().read(first - 1, bytes)) {
    const EntryHead head = Telemetry::head_of(bytes);
    if (head.version < version) break;
    frames -= head.count;
    --first;
  }
  return first;
}

RecordingState Recordings::save_last(Supervisor& loop, const std::optional<std::string>& name,
                                     std::optional<double> seconds) {
  const std::scoped_lock operating(operation_mutex_);
  return write_new(name, [&](const std::filesystem::path& folder) {
    loop.settle();
    const std::uint64_t end = telemetry_.entries().end();
    loop.settle();
    std::unique_lock lock(mutex_);
    const std::vector<Change> changes = sets_->all();
    lock.unlock();
    recording::Description description = description_;
    description.pixels_every = telemetry_.permanent_decimation();
    description.first_serial = first_saved(end, changes.front().version, seconds);
    if (description.first_serial == end) throw Conflict("there is no frame to save");
    const auto store_sets = [&](std::uint64_t first_version) {
      recording::ArrayStore store(folder);
      recording::DumpedSets sets{recording::store_geometry(description.system, store)};
      for (const Change& change : changes) {
        if (change.version >= first_version) sets.changes.push_back(make_row(description.system, change, store));
      }
      return sets;
    };
    const recording::Dump dump = write_dump(folder, description, telemetry_, end, journal_, store_sets);
    journal_.write(EventKind::note, fmt::format("the last {} rows were saved in {}", dump.rows, folder.string()));
    return RecordingState{folder, dump.rows, dump.extent,
                          recording::Completeness{.rows = dump.losses.entries}.loss_text()};
  });
}

std::optional<RecordingState> Recordings::current() const {
  const std::scoped_lock lock(mutex_);
  return frames_ ? std::optional(RecordingState{frames_->folder(), frames_->written_frames()}) : std::nullopt;
}

std::vector<Recordings::SharedRecorder> Recordings::open_recorders() const {
  const std::scoped_lock lock(mutex_);
  std::vector<SharedRecorder> recorders{dumps_, frames_};
  std::erase(recorders, nullptr);
  return recorders;
}

void Recordings::note_change(const Change& change) {
  const std::scoped_lock lock(mutex_);
  if (sets_) sets_->add(change);
  if (frames_) frames_->note_change(change);
  if (dumps_) dumps_->note_change(change);
}

void Recordings::note_command(std::uint32_t frame, std::span<const float> command) {
  for (const SharedRecorder& recorder : open_recorders()) recorder->note_command(frame, command);
}

void Recordings::note_fault(const std::string& reason) {
  for (const SharedRecorder& recorder : open_recorders()) recorder->note_fault(reason);
}

void Recordings::wait_for_room() {
  for (const SharedRecorder& recorder : open_recorders()) recorder->wait_for_room();
}

}  // namespace tau0
