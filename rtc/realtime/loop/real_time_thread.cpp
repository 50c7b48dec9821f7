#include "rtc/realtime/loop/real_time_thread.hpp"

#include <pthread.h>

#if defined(__x86_64__)
#include <pmmintrin.h>
#endif

#include <csignal>
#include <future>
#include <string>
#include <utility>

namespace tau0 {
namespace {

thread_local bool in_real_time_body = false;

void prepare_thread(unsigned index) {
  sigset_t all;
  sigfillset(&all);
  sigdelset(&all, SIGBUS);  // Blocked, a fault in a truncated file would bypass its handler.
  pthread_sigmask(SIG_BLOCK, &all, nullptr);
  pthread_setname_np(pthread_self(), ("tau0-rt-" + std::to_string(index)).c_str());
#if defined(__x86_64__)
  _mm_setcsr(_mm_getcsr() | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON);
#endif
}

}  // namespace

RealTimeThread::RealTimeThread(const ThreadPlan& plan, unsigned index, std::function<void()> body) {
  std::promise<void> placed;
  const std::future<void> is_placed = placed.get_future();
  thread_ = std::jthread([plan, index, placed = std::move(placed), body = std::move(body)]() mutable {
    prepare_thread(index);
    if (plan.enter) plan.enter(index);
    placed.set_value();
    in_real_time_body = true;
    body();
    in_real_time_body = false;
    if (plan.leave) plan.leave(index);
  });
  is_placed.wait();
}

bool RealTimeThread::is_current() noexcept {
  return in_real_time_body;
}

}  // namespace tau0
