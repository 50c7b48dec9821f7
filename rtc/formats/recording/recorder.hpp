// Keeps a loop's history in a folder, on threads of its own: every parameter set and event, the seconds before each
// fault, and if asked every frame. A disk that fails raises an alarm and is tried again; the loop never waits for it.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "rtc/formats/recording/change_log.hpp"
#include "rtc/formats/recording/completeness.hpp"
#include "rtc/formats/recording/description.hpp"
#include "rtc/formats/recording/frame_log.hpp"
#include "rtc/formats/recording/removal_watch.hpp"
#include "rtc/realtime/monitoring/journal.hpp"

namespace tau0::recording {

/// Throws InputError if the folder holds a recording, or a part of one.
void refuse_existing(const std::filesystem::path& folder);

/// What a set holds in memory, beyond the arrays that it shares with another, if there is one.
std::size_t added_bytes(const System& system, const Parameters& set, const Parameters* other);

class Recorder final : public HistorySink {
 public:
  /// The telemetry and the journal must outlive it. Nothing is written yet.
  Recorder(std::filesystem::path folder, Description description, bool keeps_frames, const Telemetry& telemetry,
           Journal& journal);
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;
  ~Recorder() override { finish(); }

  /// Makes the folder's files, with the sets that have been noted, and starts the threads. The frames begin with this
  /// entry of the telemetry. Throws InputError.
  void open(std::uint64_t first_serial);
  /// Writes the frames up to the newest, and takes no more. Parameter sets are still taken.
  void end_frames() noexcept;
  /// Writes what is left, and closes the files.
  void finish() noexcept;
  [[nodiscard]] const std::filesystem::path& folder() const noexcept { return folder_; }
  // After that.
  /// Clears its alarms, for a loop that goes on without it.
  void clear_alarms();
  [[nodiscard]] const std::optional<Extent>& extent() const noexcept { return extent_; }
  [[nodiscard]] Completeness completeness() const { return completeness_ ? completeness_->state() : Completeness{}; }
  [[nodiscard]] std::size_t dumps() const noexcept { return dumps_; }
  /// Without those in a file that was removed.
  [[nodiscard]] std::uint64_t written_frames() const noexcept { return written_frames_; }

  void note_change(const Change& change) override;
  void note_command(std::uint32_t frame, std::span<const float> command) override;
  void note_fault(const std::string& reason) override;
  void wait_for_room() override;

 private:
  struct Fault {
    std::string reason;
    std::uint64_t end = 0;  ///< Of the entries, when it happened.
  };

  struct WaitingChange {
    Change change;
    std::size_t bytes = 0;  ///< Of the arrays that it does not share with the one before it.
  };

  [[nodiscard]] std::string alarm_for(const std::string& job) const;
  /// Does the job now and then until the end, and once more then. After each turn `count` is told whether it failed.
  std::jthread start_job(const std::string& name, void (Recorder::*job)(), void (Recorder::*count)(bool));
  void write_frames();
  void count_lost_frames(bool has_failed);
  void write_history();
  void count_lost_history(bool has_failed);
  void write_dumps();
  /// Returns whether it has all its rows.
  bool dump(const Fault& fault);

  std::filesystem::path folder_;
  Description description_;
  bool keeps_frames_;
  const Telemetry& telemetry_;
  Journal& journal_;
  StoredGeometry geometry_;
  std::optional<CompletenessFile> completeness_;
  std::optional<RemovalWatch> removals_;

  // Each of these groups belongs to one thread.
  std::optional<FrameLog> frames_;
  std::optional<Extent> extent_;
  std::uint64_t due_frames_ = 0;
  std::uint64_t reported_losses_ = 0;
  std::int64_t quiet_until_ns_ = 0;

  ArrayStore store_;
  std::optional<FitsLog> changes_;
  std::optional<FitsLog> events_;
  std::optional<FitsLog> takeovers_;
  std::uint64_t events_read_ = 0;
  std::uint64_t earlier_events_ = 0;  ///< From before it began.
  std::uint64_t events_written_ = 0;
  Rows takeovers_taken_;
  std::uint64_t takeovers_taken_count_ = 0;

  std::size_t faults_seen_ = 0;
  std::size_t dumps_ = 0;

  std::mutex mutex_;  ///< For the group that follows.
  std::condition_variable_any progress_;
  std::deque<WaitingChange> waiting_changes_;
  std::size_t waiting_change_bytes_ = 0;
  std::deque<ChangeRow> recent_changes_;
  Rows waiting_takeovers_;
  std::uint64_t waiting_takeover_count_ = 0;
  std::uint64_t lost_takeovers_ = 0;
  std::deque<Fault> faults_;
  std::uint64_t lost_changes_ = 0;

  std::atomic<std::uint64_t> written_frames_{0};
  std::jthread frame_thread_;
  std::vector<std::jthread> threads_;
};

}  // namespace tau0::recording
