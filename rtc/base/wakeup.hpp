// Lets one thread sleep until another has something for it. Real-time on the posting side.
#pragma once

#include <semaphore.h>

#include <cstdint>

#include "rtc/base/clock.hpp"

namespace tau0 {

class Wakeup {
 public:
  Wakeup() noexcept { sem_init(&posts_, 0, 0); }
  Wakeup(const Wakeup&) = delete;
  Wakeup& operator=(const Wakeup&) = delete;
  ~Wakeup() { sem_destroy(&posts_); }

  /// Real-time: it takes no lock, and never waits.
  void post() noexcept { sem_post(&posts_); }

  /// Returns early on a post, even one from before the call, or on a signal. It uses up all posts.
  void wait(std::int64_t duration_ns) noexcept {
    const timespec deadline = to_timespec(now_ns() + duration_ns);
    sem_clockwait(&posts_, CLOCK_MONOTONIC, &deadline);
    while (sem_trywait(&posts_) == 0) continue;
  }

 private:
  sem_t posts_{};
};

}  // namespace tau0
