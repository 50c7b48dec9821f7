#include "rtc/base/stop_signal.hpp"

#include <atomic>
#include <csignal>

#include "rtc/base/clock.hpp"

namespace tau0 {
namespace {

std::atomic<bool> is_requested{false};

void request_stop(int /*signal*/) {
  is_requested.store(true);
}

}  // namespace

void catch_stop_signals() {
  // GCC 12's ThreadSanitizer loses a signal that comes during a thread's first blocking call. So make that call now.
  nap_ns(1);
  struct sigaction action {};
  action.sa_handler = request_stop;
  action.sa_flags = SA_RESTART;  // A sleep still ends early; a write does not fail.
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
  struct sigaction before {};
  sigaction(SIGHUP, nullptr, &before);
  if (before.sa_handler != SIG_IGN) sigaction(SIGHUP, &action, nullptr);  // nohup keeps its meaning.
}

bool is_stop_requested() noexcept {
  return is_requested.load();
}

}  // namespace tau0
