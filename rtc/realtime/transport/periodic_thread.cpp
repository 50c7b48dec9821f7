#include "rtc/realtime/transport/periodic_thread.hpp"

#include <pthread.h>

#include <condition_variable>
#include <csignal>

namespace tau0 {

void PeriodicThread::start(std::chrono::milliseconds pause, std::function<void()> task) {
  thread_ = std::jthread([this, pause, task = std::move(task)](const std::stop_token& stop) {
    sigset_t all;  // A stop signal is to wake the supervisor.
    sigfillset(&all);
    sigdelset(&all, SIGBUS);  // Blocked, a fault in a truncated file would bypass its handler.
    pthread_sigmask(SIG_BLOCK, &all, nullptr);
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any never;
    while (!never.wait_for(lock, stop, pause, [&] { return stop.stop_requested(); })) {
      try {
        task();
      } catch (const Error& error) {
        notices_.post(error);
      } catch (const std::exception& error) {
        notices_.post(std::string(error.what()));
      }
    }
  });
}

}  // namespace tau0
