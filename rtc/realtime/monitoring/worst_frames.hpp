// Keeps a run's worst frames, each with the scheduling of the engine's thread meanwhile. Real-time, in constant memory.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "rtc/realtime/monitoring/frame_timing.hpp"
#include "rtc/realtime/transport/wiring.hpp"

namespace tau0 {

/// What the kernel has counted for a thread until some moment; or between two moments.
struct ThreadUsage {
  std::int64_t time_ns = 0;
  std::int64_t on_core_ns = 0;
  std::int64_t preemptions = 0;
  std::int64_t sleeps = 0;
  std::int64_t page_faults = 0;

  [[nodiscard]] ThreadUsage operator-(const ThreadUsage& before) const noexcept {
    return {time_ns - before.time_ns, on_core_ns - before.on_core_ns, preemptions - before.preemptions,
            sleeps - before.sleeps, page_faults - before.page_faults};
  }
};

/// One slow frame, or a run of late ones, or the one and then the others.
struct Incident {
  FrameTiming timing;  ///< Of the first.
  std::uint64_t late_frames = 0;
  std::int64_t start_ns = 0;  ///< When the first arrived or, if it was late, when it was due.
  std::int64_t end_ns = 0;    ///< When its command left or, if frames were late, when the engine was back.
  std::int64_t longest_gap_ns = 0;
  ThreadUsage usage;  ///< From the last sample before the start.
  bool has_new_parameters = false;

  [[nodiscard]] std::int64_t latency_ns() const noexcept { return end_ns - start_ns; }
};

class WorstFrames {
 public:
  static constexpr std::size_t most = 20;

  WorstFrames(LatencyOrigin origin, double rate_hz) noexcept;

  /// The thread's usage before the first frame.
  void begin(const ThreadUsage& usage) noexcept { samples_.fill({usage}); }
  /// For each record, with the usage after it.
  void add(const FrameTiming& timing, const Delivery& delivery, const ThreadUsage& usage) noexcept;
  /// Keeps an absence between two frames from being held against the next.
  void add_idle_gap(std::int64_t gap_ns, const ThreadUsage& usage) noexcept;

  /// The worst first. Only once the engine has stopped.
  [[nodiscard]] std::vector<Incident> result() const;

 private:
  struct Sample {
    ThreadUsage usage;
    std::uint32_t version = 0;
    std::int64_t longest_gap_ns = 0;
  };

  void open(const FrameTiming& timing, std::int64_t start_ns, std::int64_t earliest_ns) noexcept;
  void extend(std::int64_t end_ns, const Sample& sample) noexcept;
  void close() noexcept;

  LatencyOrigin origin_;
  std::int64_t period_ns_;
  std::array<Sample, 8> samples_;
  std::uint64_t sample_count_ = 0;
  std::optional<FrameTiming> last_timed_;
  std::int64_t frames_since_timed_ = 0;
  std::optional<Incident> current_;
  Sample baseline_;
  std::int64_t earliest_ns_ = 0;      ///< When its first frame can have come.
  std::array<Incident, most> worst_;  ///< The worst first.
};

}  // namespace tau0
