// Writes each frame's timing to a file. Real-time in `add`, which never waits for the disk.
#pragma once

#include <optional>

#include "rtc/formats/report/timing_file.hpp"
#include "rtc/realtime/monitoring/journal.hpp"
#include "rtc/realtime/rings/overwriting_ring.hpp"
#include "rtc/realtime/transport/periodic_thread.hpp"

namespace tau0 {

class TimingLog {
 public:
  /// It keeps the newest `capacity` records. If the file cannot be written, the journal is told and the loop goes on.
  TimingLog(std::filesystem::path path, std::uint64_t capacity, Journal& journal);

  /// Real-time.
  void add(const FrameTiming& timing) noexcept;

  void start();
  /// Writes the rest, and gives the file its name.
  void finish();

 private:
  void attempt(const std::function<void()>& action);
  void drain();

  OverwritingRing ring_{sizeof(FrameTiming), 32768};
  std::filesystem::path path_;
  std::uint64_t capacity_;
  Journal& journal_;
  std::uint64_t taken_ = 0;
  std::vector<FrameTiming> batch_;
  std::optional<TimingWriter> writer_;
  PeriodicThread thread_;
};

}  // namespace tau0
