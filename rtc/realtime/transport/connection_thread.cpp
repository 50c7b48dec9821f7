#include "rtc/realtime/transport/connection_thread.hpp"

#include <pthread.h>

#include <condition_variable>
#include <csignal>

namespace tau0 {

void ConnectionThread::start(Notices& notices, std::chrono::milliseconds pause, std::function<void()> round) {
  thread_ = std::jthread([&notices, pause, round = std::move(round)](const std::stop_token& stop) {
    sigset_t all;  // A stop signal is to wake the supervisor.
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, nullptr);
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any never;
    while (!never.wait_for(lock, stop, pause, [&] { return stop.stop_requested(); })) {
      try {
        round();
      } catch (const Error& error) {
        notices.post(error);
      } catch (const std::exception& error) {
        notices.post(std::string(error.what()));
      }
    }
  });
}

}  // namespace tau0
