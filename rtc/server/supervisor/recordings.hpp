// A loop's recordings: those that it starts with, and those that an operator starts, stops and saves while it runs. For
// any thread but a real-time one.
#pragma once

#include "rtc/formats/recording/recorder.hpp"
#include "rtc/formats/report/report.hpp"
#include "rtc/server/supervisor/recent_sets.hpp"

namespace tau0 {

class Supervisor;

struct RecordingOptions {
  std::optional<std::string> record;
  std::uint32_t pixels_every = 0;  ///< For that one, or for the dumps.
  std::optional<std::string> dump;
  std::optional<std::string> root;  ///< Of the operators' recordings.

  /// Throws InputError if they do not go together, or would replace a recording.
  void check() const;
};

struct RecordingState {
  std::string folder;
  std::uint64_t rows = 0;
  // Once it has ended.
  std::optional<recording::Extent> extent;
  std::string loss;
};

class Recordings final : public HistorySink {
 public:
  /// The telemetry and the journal must outlive this. Nothing is written yet.
  Recordings(RecordingOptions options, recording::Description description, Telemetry& telemetry, Journal& journal);

  /// Just before the loop starts. Throws InputError.
  void open();
  /// Now and then.
  void free_old_sets();
  /// Once the loop has ended. Returns the first recording that has lost anything, or else the last.
  std::optional<RecordingReport> finish();

  // For operators. These throw InputError, Conflict or Error. Without a name, the time is one.
  RecordingState start(Supervisor& loop, const std::optional<std::string>& name, std::uint32_t pixels_every);
  RecordingState stop(Supervisor& loop);
  /// By default, all that the telemetry has.
  RecordingState save_last(Supervisor& loop, const std::optional<std::string>& name, std::optional<double> seconds);

  /// The one that takes every frame, if there is one.
  [[nodiscard]] std::optional<RecordingState> current() const;
  /// Whether there is that one, or one for dumps.
  [[nodiscard]] bool is_any_open() const { return !open_recorders().empty(); }
  [[nodiscard]] const std::optional<std::string>& root() const noexcept { return options_.root; }

  void note_change(const Change& change) override;
  void note_command(std::uint32_t frame, std::span<const float> command) override;
  void note_fault(const std::string& reason) override;
  void wait_for_room() override;

 private:
  using SharedRecorder = std::shared_ptr<recording::Recorder>;

  [[nodiscard]] std::vector<SharedRecorder> open_recorders() const;
  /// Makes a new folder in the root, and has it written in. If that throws, the folder goes again.
  RecordingState write_new(const std::optional<std::string>& name,
                           const std::function<RecordingState(const std::filesystem::path&)>& write);
  SharedRecorder detach();
  RecordingState conclude(recording::Recorder& recorder);
  [[nodiscard]] std::uint64_t first_saved(std::uint64_t end, std::uint64_t version,
                                          std::optional<double> seconds) const;

  RecordingOptions options_;
  recording::Description description_;
  Telemetry& telemetry_;
  Journal& journal_;

  std::mutex operation_mutex_;  ///< For the two that follow. It is taken before the other.
  std::optional<RecordingReport> report_;
  bool has_ended_ = false;

  mutable std::mutex mutex_;  ///< The watchdog takes it, so it is never held for the disk.
  SharedRecorder frames_;
  SharedRecorder dumps_;
  std::optional<RecentSets> sets_;  ///< Only with a root.
};

}  // namespace tau0
