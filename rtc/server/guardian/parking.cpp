#include "rtc/server/guardian/parking.hpp"

#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include <cerrno>
#include <list>

#include "drivers/shm/shm.hpp"
#include "rtc/base/clock.hpp"
#include "rtc/base/console.hpp"
#include "rtc/base/exit_status.hpp"
#include "rtc/base/system_files.hpp"
#include "rtc/server/guardian/state_file.hpp"

namespace tau0::guardian {
namespace {

constexpr std::int64_t longest_refusal_ns = 2 * ns_per_s;

/// Else it would hold the controller's ports and pipes open. posix_spawn can close them all only from glibc 2.34.
void close_other_files(const Orders& orders) {
  const std::set<int> kept = orders.descriptors();
  for (const std::string& name : SystemFiles().names("/proc/self/fd")) {
    if (const int file = std::stoi(name); file > STDERR_FILENO && !kept.contains(file)) close(file);
  }
}

/// One mirror's walk. No mirror waits for another's sink to take a command.
class Walk {
 public:
  Walk(const MirrorOrders& orders, SinkOpener open_sink)
      : orders_(orders), open_sink_(open_sink), file_(orders.state), state_(file_, orders.mirror.actuators) {
    // Even without a command to send, so that the segment is removed at the end.
    if (orders.segment >= 0) {
      sink_ = shm::adopt_sink(orders.sink.address.substr(std::string_view("shm://").size()), orders.mirror,
                              FileDescriptor(orders.segment));
    }
    // The controller may have died between sending a command and saving it. So the saved one goes out again, which is
    // within a step either way; and the next frame number, which the mirror may have seen, is left out.
    if (std::optional<SavedVector::Entry> last = state_.allowed_command()) {
      frame_ = last->frame + 1;
      next_ = std::move(last->values);
    }
  }

  /// Sends the next command, or the one that was refused. False once there is none, or it has given up.
  bool step() {
    if (!next_ || !failure_.empty()) return false;
    const std::string refusal = send();
    if (refusal.empty()) {
      state_.command().save(frame_, *next_);
      next_ = state_.next_command(orders_.mirror.keeps_shape);
      refused_.reset();
    } else if (std::vector<float> held(next_->size()); sink_ && sink_->roll_back(held)) {
      state_.command().save(frame_, held);
      next_ = state_.next_command(orders_.mirror.keeps_shape);
    } else if (!refused_) {
      refused_.emplace();
    } else if (refused_->add_ns() > longest_refusal_ns) {
      failure_ = refusal;
    }
    return next_ && failure_.empty();
  }

  /// Closes the sink, and says what became of the mirror; nothing if it never had a command.
  std::string finish() {
    sink_.reset();
    refresh_state_file(file_);
    if (!state_.is_needed_at_restart()) remove_state_file(orders_.state_path, file_);
    if (state_.command().is_blank()) return {};
    const std::string& name = orders_.mirror.name;
    if (next_)
      return fmt::format("alarm: the controller has ended, and its guardian cannot park \"{}\": {}", name, failure_);
    return fmt::format("the controller has ended, and its guardian has {} \"{}\"",
                       orders_.mirror.keeps_shape ? "kept the shape of" : "parked", name);
  }

  [[nodiscard]] bool has_failed() const noexcept { return !failure_.empty(); }

 private:
  /// Why the command was not taken, if it was not.
  std::string send() {
    try {
      if (!sink_) sink_ = open_sink_(orders_.sink, orders_.mirror);
      if (!is_started_) sink_->start();
      is_started_ = true;
    } catch (const std::exception& error) {
      return error.what();
    }
    if (sink_->send(++frame_, *next_)) return {};
    const std::string alarm = sink_->alarm();
    return alarm.empty() ? "its sink refuses the commands" : alarm;
  }

  const MirrorOrders& orders_;
  SinkOpener open_sink_;
  FileDescriptor file_;
  MirrorState state_;
  std::unique_ptr<Sink> sink_;
  bool is_started_ = false;
  std::uint32_t frame_ = 0;
  std::optional<std::vector<float>> next_;
  std::optional<WakingTime> refused_;
  std::string failure_;
};

void wait_for_controller(const Orders& orders) {
  char word = 0;
  send(orders.link, &word, 1, MSG_NOSIGNAL);
  while (read(orders.link, &word, 1) < 0 && errno == EINTR) continue;
  // The link closes early in a process's end, when its sinks may still be open, and its GPU kernel running.
  while (getppid() == orders.controller) nap_ns(ns_per_ms);
}

// From when the last command really left: after a delay, catching up would be too fast for the mirror.
void sleep_for(std::int64_t period_ns) {
  const std::int64_t due_ns = now_ns() + period_ns;
  for (std::int64_t now = now_ns(); now < due_ns; now = now_ns()) nap_ns(due_ns - now);
}

}  // namespace

int park_after_controller(const Orders& orders, SinkOpener open_sink) {
  close_other_files(orders);
  prctl(PR_SET_NAME, process_name);
  prctl(PR_SET_TIMERSLACK, 1);
  wait_for_controller(orders);
  std::list<Walk> walks;
  for (const MirrorOrders& mirror : orders.mirrors) walks.emplace_back(mirror, open_sink);
  for (bool is_walking = true; std::exchange(is_walking, false);) {
    sleep_for(orders.period_ns);
    for (Walk& walk : walks) is_walking = walk.step() || is_walking;
  }
  const bool has_failed = std::ranges::any_of(walks, &Walk::has_failed);
  std::vector<std::string> lines;
  for (Walk& walk : walks) lines.push_back(walk.finish());
  walks.clear();
  alarm(2);  // The sinks are free now, and a full pipe must not keep this process.
  for (const std::string& line : lines) {
    if (!line.empty()) tell(line);
  }
  return has_failed ? failed : done;
}

}  // namespace tau0::guardian
