// A transport's own thread, which looks after its connection off the real-time path. Make it the last member, so that
// it ends before what it uses.
#pragma once

#include <chrono>
#include <functional>
#include <thread>

#include "rtc/base/notices.hpp"

namespace tau0 {

class ConnectionThread {
 public:
  /// Runs `round` again and again, with a pause before each. What it throws becomes a notice, and it is tried again.
  void start(Notices& notices, std::chrono::milliseconds pause, std::function<void()> round);

 private:
  std::jthread thread_;
};

}  // namespace tau0
