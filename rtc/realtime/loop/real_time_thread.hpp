// A thread of the real-time path. Once its body runs it must not allocate, lock, log, throw or touch files.
#pragma once

#include <sched.h>

#include <functional>
#include <span>
#include <thread>

namespace tau0 {

/// Where an engine's threads run, and how they wait.
struct ThreadPlan {
  /// These run on each thread before and after its body, to pin it and to read its statistics. They must not throw.
  std::function<void(unsigned index)> enter;
  std::function<void(unsigned index)> leave;
  /// Whether each thread has a core to itself. If not, a thread that waits gives its core away.
  bool dedicated = false;
  /// Moves memory that only this thread reads to where that is fastest. It runs on the caller of `start` or `stage`.
  std::function<void(unsigned index, std::span<std::byte> memory)> bind_memory;
};

/// One step of a polling loop.
inline void relax(bool dedicated) noexcept {
  if (!dedicated) {
    sched_yield();
    return;
  }
#if defined(__x86_64__)
  __builtin_ia32_pause();
#endif
}

class RealTimeThread {
 public:
  RealTimeThread() = default;
  /// Returns when the thread is in place. It takes no signals, and treats subnormal numbers as zero, because some
  /// processors need a hundred times longer for them.
  RealTimeThread(const ThreadPlan& plan, unsigned index, std::function<void()> body);

  void join() {
    if (thread_.joinable()) thread_.join();
  }

  /// Whether the caller is inside the body of such a thread.
  static bool is_current() noexcept;

 private:
  std::jthread thread_;
};

}  // namespace tau0
