// Shows a calibration on the terminal. Results go to standard output. Progress goes to standard error: a line that is
// redrawn on a terminal, and else a plain one now and then.
#pragma once

#include <cstdint>
#include <set>

#include "rtc/tools/calibration/progress_listener.hpp"

namespace tau0::cli {

class ProgressDisplay final : public calibration::ProgressListener {
 public:
  ProgressDisplay();
  ProgressDisplay(const ProgressDisplay&) = delete;
  ProgressDisplay& operator=(const ProgressDisplay&) = delete;
  ~ProgressDisplay() override { clear(); }

  void progress(const std::string& task, std::size_t done, std::size_t total) override;
  /// Each text is shown once.
  void warn(const std::string& text) override;
  void result(const std::string& step, const std::string& text) override;
  void clear();

 private:
  bool is_terminal_;
  bool is_showing_ = false;
  std::string task_;
  std::int64_t began_ns_ = 0;
  std::int64_t shown_ns_ = 0;
  std::set<std::string> warnings_;
};

}  // namespace tau0::cli
