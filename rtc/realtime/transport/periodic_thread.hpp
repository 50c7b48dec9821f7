// A thread for chores off the real-time path, such as keeping a transport connected. Make it the last member, so that
// it ends before what it uses.
#pragma once

#include <chrono>
#include <functional>
#include <thread>

#include "rtc/base/notices.hpp"

namespace tau0 {

class PeriodicThread {
 public:
  /// Runs `task` again and again, with a pause before each. What it throws becomes a notice, and it is tried again.
  void start(std::chrono::milliseconds pause, std::function<void()> task);
  /// Returns once the task has ended.
  void stop() noexcept { thread_ = {}; }
  [[nodiscard]] bool is_running() const noexcept { return thread_.joinable(); }
  [[nodiscard]] Notices& notices() noexcept { return notices_; }

 private:
  Notices notices_;
  std::jthread thread_;
};

}  // namespace tau0
