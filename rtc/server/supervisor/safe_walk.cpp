#include "rtc/server/supervisor/safe_walk.hpp"

#include <algorithm>

#include "rtc/base/clock.hpp"

namespace tau0 {
namespace {

/// The command that follows this one on the way to the safe shapes; the same if it is there.
std::vector<float> step_to_safety(const System& system, const Parameters& parameters, std::vector<float> command) {
  const std::vector<float> goal = with_safe_shapes(system, parameters.safety, command);
  for (std::size_t a = 0; a < command.size(); ++a) {
    const float step = usable_step(parameters, a);
    command[a] = std::clamp(std::clamp(goal[a], command[a] - step, command[a] + step), -parameters.limit[a],
                            parameters.limit[a]);
  }
  return command;
}

}  // namespace

SafeWalk::SafeWalk(const System& system, Wiring& wiring, Guard& guard, HistorySink* history_sink)
    : system_(system),
      wiring_(wiring),
      guard_(guard),
      history_sink_(history_sink),
      command_(wiring.take_over()),
      sent_ns_(wiring.clock().now_ns()) {}

bool SafeWalk::step(const Parameters& parameters) {
  if (command_.empty()) return false;
  std::vector<float> next = step_to_safety(system_, parameters, command_);
  if (next == command_) return false;
  // From the last one as it really left: after a delay, catching up would be too fast for the mirror.
  const std::int64_t due_ns = sent_ns_ + static_cast<std::int64_t>(ns_per_s / system_.rate_hz);
  Clock& clock = wiring_.clock();
  for (std::int64_t now = clock.now_ns(); now < due_ns; now = clock.now_ns()) clock.sleep_ns(due_ns - now);
  std::vector<float> taken = wiring_.send_for_supervisor(next);
  sent_ns_ = clock.now_ns();
  if (taken == command_) return true;
  command_ = std::move(taken);
  moved_ns_ = sent_ns_;
  ++steps_;
  guard_.note_peaks(command_);
  if (history_sink_ != nullptr) history_sink_->note_command(wiring_.supervisor_frame(), command_);
  return true;
}

}  // namespace tau0
