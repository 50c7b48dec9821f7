#include "rtc/cli/calibrate_progress.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <cmath>
#include <utility>

#include "rtc/base/clock.hpp"
#include "rtc/base/console.hpp"

namespace tau0::cli {
namespace {

constexpr std::int64_t redraw_ns = 100 * ns_per_ms;
constexpr std::int64_t plain_line_ns = 5 * ns_per_s;

void redraw_line(const std::string& text) {
  // Without wrapping, or a narrow terminal would scroll.
  static_cast<void>(std::fputs(("\r\x1b[?7l" + text + "\x1b[K\x1b[?7h").c_str(), stderr));
}

}  // namespace

ProgressDisplay::ProgressDisplay() : is_terminal_(isatty(STDERR_FILENO) != 0) {}

void ProgressDisplay::clear() {
  if (std::exchange(is_showing_, false)) redraw_line("");
}

void ProgressDisplay::progress(const std::string& task, std::size_t done, std::size_t total) {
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

void ProgressDisplay::warn(const std::string& text) {
  if (!warnings_.insert(text).second) return;
  clear();
  tell("warning: " + text);
}

void ProgressDisplay::result(const std::string& step, const std::string& text) {
  clear();
  print(fmt::format("{:<14}{}\n", step, text));
}

}  // namespace tau0::cli
