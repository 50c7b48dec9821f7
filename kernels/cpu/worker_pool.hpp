// Fork and join for the CPU engine's threads, by polling: a hand-off costs two cache-line transfers and no system
// call. Worker 0 hands out the jobs. Real-time.
#pragma once

#include <atomic>
#include <cstdint>

#include "rtc/base/device_code.hpp"
#include "rtc/realtime/loop/real_time_thread.hpp"

namespace tau0::cpu {

class WorkerPool {
 public:
  WorkerPool(unsigned size, bool dedicated) noexcept : size_(size), dedicated_(dedicated) {}

  [[nodiscard]] unsigned size() const noexcept { return size_; }

  /// For worker 0: every worker, itself included, calls `job(worker)`. Returns when all have.
  template <class Job>
  void run(const Job& job) noexcept {
    if (size_ == 1) return job(0U);
    job_ = &job;
    call_ = [](const void* erased, unsigned worker) { (*static_cast<const Job*>(erased))(worker); };
    const std::uint64_t round = round_.load(std::memory_order_relaxed) + 1;
    round_.store(round, std::memory_order_release);
    job(0U);
    while (finished_.load(std::memory_order_acquire) != round * (size_ - 1)) relax(dedicated_);
  }

  /// For the other workers: runs jobs, and calls `idle` between them, until the pool is dismissed.
  template <class Idle>
  void serve(unsigned worker, const Idle& idle) noexcept {
    for (std::uint64_t served = 0;; ++served) {
      std::uint64_t round = 0;
      while ((round = round_.load(std::memory_order_acquire)) == served) idle();
      if (round == dismissed) return;
      call_(job_, worker);
      finished_.fetch_add(1, std::memory_order_release);
    }
  }

  /// Only once worker 0 runs no more jobs.
  void dismiss() noexcept { round_.store(dismissed, std::memory_order_release); }

 private:
  static constexpr std::uint64_t dismissed = UINT64_MAX;

  alignas(cache_line_bytes) std::atomic<std::uint64_t> finished_{0};
  alignas(cache_line_bytes) std::atomic<std::uint64_t> round_{0};
  const void* job_ = nullptr;
  void (*call_)(const void*, unsigned) = nullptr;
  unsigned size_;
  bool dedicated_;
};

}  // namespace tau0::cpu
