// Shows a calibration on the terminal. Results go to standard output. Progress goes to standard error: a line that is
// redrawn on a terminal, and else a plain one now and then.
#pragma once

#include <fmt/format.h>
#include <unistd.h>

#include <cmath>
#include <set>
#include <utility>

#include "rtc/base/clock.hpp"
#include "rtc/base/console.hpp"
#include "rtc/formats/report/picture_files.hpp"
#include "rtc/tools/calibration/remote_loop.hpp"

namespace tau0::cli {

constexpr std::int64_t redraw_ns = 100 * ns_per_ms;
constexpr std::int64_t plain_line_ns = 5 * ns_per_s;

inline void redraw_line(const std::string& text) {
  // Without wrapping, or a narrow terminal would scroll.
  static_cast<void>(std::fputs(("\r\x1b[?7l" + text + "\x1b[K\x1b[?7h").c_str(), stderr));
}

class ProgressDisplay final : public calibration::ProgressListener {
 public:
  ProgressDisplay() = default;
  ProgressDisplay(const ProgressDisplay&) = delete;
  ProgressDisplay& operator=(const ProgressDisplay&) = delete;
  ~ProgressDisplay() override { clear(); }

  void progress(const std::string& task, std::size_t done, std::size_t total) override {
    const std::int64_t now = now_ns();
    if (task != task_) {
      task_ = task;
      began_ns_ = now;
    } else if (now - shown_ns_ < (is_terminal_ ? redraw_ns : plain_line_ns)) {
      return;
    }
    shown_ns_ = now;
    std::string text = task;
    if (done > 0 && done < total) {
      const double share = static_cast<double>(done) / static_cast<double>(total);
      const double spent_s = static_cast<double>(now - began_ns_) / ns_per_s;
      text += fmt::format(": {:.0f}%", std::floor(100 * share));
      if (spent_s > 1) text += fmt::format(", about {:.0f} s to go", std::ceil(spent_s * (1 - share) / share));
    }
    if (!is_terminal_) return tell("  " + text);
    redraw_line(text);
    is_showing_ = true;
  }

  /// Each text is shown once.
  void warn(const std::string& text) override {
    if (!warnings_.insert(text).second) return;
    clear();
    tell("warning: " + text);
  }

  void result(const std::string& step, const std::string& text) override {
    clear();
    print(fmt::format("{:<14}{}\n", step, text));
  }

  /// If the steps are refused, their picture goes beside this result. It may be empty.
  void run(const std::filesystem::path& result, const std::function<void()>& steps) {
    html::drawing_refusal(picture, result, [&] {
      try {
        steps();
      } catch (const Error&) {
        clear();
        throw;
      }
    });
  }

  void clear() {
    if (std::exchange(is_showing_, false)) redraw_line("");
  }

 private:
  bool is_terminal_ = isatty(STDERR_FILENO) != 0;
  bool is_showing_ = false;
  std::string task_;
  std::int64_t began_ns_ = 0;
  std::int64_t shown_ns_ = 0;
  std::set<std::string> warnings_;
};

}  // namespace tau0::cli
