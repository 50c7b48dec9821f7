// The one clock that times every frame: CLOCK_MONOTONIC, which all processes of a machine share. Real-time, but for the
// functions that sleep.
#pragma once

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <ctime>
#include <utility>

namespace tau0 {

constexpr std::int64_t ns_per_us = 1'000;
constexpr std::int64_t ns_per_ms = 1'000'000;
constexpr std::int64_t ns_per_s = 1'000'000'000;

constexpr std::int64_t to_ns(const timespec& time) noexcept {
  return time.tv_sec * ns_per_s + time.tv_nsec;
}

constexpr timespec to_timespec(std::int64_t time_ns) noexcept {
  return {time_ns / ns_per_s, time_ns % ns_per_s};
}

inline std::int64_t read_clock_ns(clockid_t clock) noexcept {
  timespec time{};
  clock_gettime(clock, &time);
  return to_ns(time);
}

inline std::int64_t now_ns() noexcept {
  return read_clock_ns(CLOCK_MONOTONIC);
}

/// Since 1970, for telling when something happened and never how long it took.
inline std::int64_t utc_ns() noexcept {
  return read_clock_ns(CLOCK_REALTIME);
}

/// Sleeps, but returns early when a signal arrives.
inline void nap_ns(std::int64_t duration_ns) noexcept {
  const timespec duration = to_timespec(duration_ns);
  nanosleep(&duration, nullptr);
}

/// Lets one thread sleep until another has something for it. Not a semaphore: before glibc 2.30, its timeout would
/// follow the time of day.
class Wakeup {
 public:
  /// Real-time: it takes no lock, and never waits.
  void post() noexcept {
    if (state_.exchange(posted) == sleeping) syscall(SYS_futex, &state_, FUTEX_WAKE_PRIVATE, 1);
  }

  /// Returns early on a post, even one from before the call, or on a signal. It uses up all posts.
  void wait(std::int64_t duration_ns) noexcept {
    const timespec duration = to_timespec(duration_ns);
    if (state_.exchange(sleeping) == idle) syscall(SYS_futex, &state_, FUTEX_WAIT_PRIVATE, sleeping, &duration);
    state_.exchange(idle);  // Not a store: this acquires what was written before a post.
  }

 private:
  enum State : int { idle, sleeping, posted };
  std::atomic<State> state_{idle};
};

/// What a timeout is counted on: the system's clock, or in a test one that the test moves. The pauses of a loop that
/// polls for another thread's progress are no timeouts, and take `nap_ns`.
class Clock {
 public:
  static Clock& system() noexcept {
    static Clock clock;
    return clock;
  }
  virtual ~Clock() = default;

  [[nodiscard]] virtual std::int64_t now_ns() const noexcept { return tau0::now_ns(); }
  /// These two may return early.
  virtual void sleep_ns(std::int64_t duration_ns) noexcept { nap_ns(duration_ns); }
  virtual void wait(Wakeup& wakeup, std::int64_t duration_ns) noexcept { wakeup.wait(duration_ns); }
};

/// Counts time, but for the long gaps in which the process was stopped. So a pause is not taken for another's fault.
class WakingTime {
 public:
  explicit WakingTime(const Clock& clock = Clock::system()) noexcept : clock_(&clock) {}

  /// Returns the total. It is for calling ten times a second or more.
  std::int64_t add_ns() noexcept {
    const std::int64_t before_ns = std::exchange(seen_ns_, clock_->now_ns());
    return total_ns_ += std::min(seen_ns_ - before_ns, 200 * ns_per_ms);
  }

 private:
  const Clock* clock_;
  std::int64_t seen_ns_ = clock_->now_ns();
  std::int64_t total_ns_ = 0;
};

}  // namespace tau0
