// Lines for the operator, from a transport's own thread to the supervisor's. Not for a real-time thread.
#pragma once

#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "rtc/base/error.hpp"

namespace tau0 {

class Notices {
 public:
  /// A line that is the same as the one before is dropped, so that a retry need not remember what it has said.
  void post(const std::string& line) {
    const std::scoped_lock lock(mutex_);
    if (std::exchange(last_, line) != line && lines_.size() < most_waiting) lines_.push_back(line);
  }
  void post(const Error& error) { post(error.hint().empty() ? error.what() : error.what() + ("; " + error.hint())); }

  std::vector<std::string> take() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(lines_, {});
  }

 private:
  static constexpr std::size_t most_waiting = 16;

  std::mutex mutex_;
  std::vector<std::string> lines_;
  std::string last_;
};

}  // namespace tau0
