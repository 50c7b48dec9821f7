// A clock that stands still until a test moves it, so that no timeout depends on the machine's speed or load.
#pragma once

#include <atomic>
#include <mutex>

#include "rtc/base/clock.hpp"
#include "tests/support/testing.hpp"

namespace tau0::testing {

/// It starts at the system's time, and serves one waiting thread.
class ManualClock final : public Clock {
 public:
  [[nodiscard]] std::int64_t now_ns() const noexcept override { return time_ns_; }
  void sleep_ns(std::int64_t duration_ns) noexcept override { jump(duration_ns); }

  void wait(Wakeup& wakeup, std::int64_t duration_ns) noexcept override {
    std::unique_lock lock(mutex_);
    waiter_ = &wakeup;
    deadline_ns_ = time_ns_ + duration_ns;
    lock.unlock();
    wakeup.wait(static_cast<std::int64_t>(hang_limit_s) * ns_per_s);
    lock.lock();
    waiter_ = nullptr;
  }

  /// Moves the time at once, whatever other threads are doing.
  void jump(std::int64_t duration_ns) noexcept {
    const std::scoped_lock lock(mutex_);
    move_by(duration_ns);
  }

  /// Moves the time only while the other thread waits, from one of its deadlines to the next. It waits again on return.
  void advance(std::int64_t duration_ns) {
    REQUIRE(eventually([&] {
      const std::scoped_lock lock(mutex_);
      if (waiter_ == nullptr) return false;
      const std::int64_t step_ns = std::min(duration_ns, deadline_ns_ - time_ns_);
      move_by(step_ns);
      duration_ns -= step_ns;
      return waiter_ != nullptr;
    }));
  }

 private:
  void move_by(std::int64_t duration_ns) noexcept {
    time_ns_ += duration_ns;
    if (time_ns_ >= deadline_ns_ && waiter_ != nullptr) std::exchange(waiter_, nullptr)->post();
  }

  std::mutex mutex_;
  std::atomic<std::int64_t> time_ns_{tau0::now_ns()};
  std::int64_t deadline_ns_ = 0;
  Wakeup* waiter_ = nullptr;
};

}  // namespace tau0::testing
