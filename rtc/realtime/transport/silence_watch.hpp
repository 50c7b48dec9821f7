// Notices when a camera falls silent, and when it returns. Real-time: the loop's thread checks, since it is awake
// anyway and has just emptied the sockets. Another thread sleeps until there is something to report.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "rtc/base/clock.hpp"
#include "rtc/model/system.hpp"

namespace tau0 {

constexpr int silent_periods = 5;

struct Silences {
  std::uint64_t count = 0;
  bool is_going_on = false;
  std::int64_t latest_ns = 0;  ///< Of those that have ended.
  std::int64_t longest_ns = 0;
  bool has_sent = false;
};

class SilenceWatch {
 public:
  SilenceWatch(const System& system, Clock& clock) noexcept;

  /// Real-time. `polled_ns` is from before the source was polled, so that our own delay is never taken for silence.
  void check(std::size_t sensor, std::uint64_t activity, std::int64_t polled_ns) noexcept;

  // For any other thread.
  [[nodiscard]] Silences of(std::size_t sensor) const noexcept;
  /// Returns early when a silence has begun or ended, or a signal has come.
  void wait(std::int64_t duration_ns) noexcept { clock_.wait(changes_, duration_ns); }
  /// Real-time safe: ends that wait for some other reason.
  void wake() noexcept { changes_.post(); }

 private:
  struct Track {
    std::atomic<std::uint64_t> activity{0};
    std::int64_t active_ns = 0;
    std::int64_t limit_ns = 0;
    std::atomic<std::uint64_t> transitions{0};  ///< Odd during a silence.
    std::atomic<std::int64_t> latest_ns{0};
    std::atomic<std::int64_t> longest_ns{0};
  };

  void toggle(Track& track) noexcept;

  Clock& clock_;
  std::array<Track, max_sensors> tracks_;
  Wakeup changes_;
};

}  // namespace tau0
