#include "sim/pacer.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "rtc/base/clock.hpp"
#include "rtc/base/error.hpp"
#include "rtc/realtime/loop/real_time_thread.hpp"

namespace tau0::sim {
namespace {

constexpr std::int64_t controller_timeout_ns = 30 * ns_per_s;
constexpr std::int64_t mirror_timeout_ns = 2 * ns_per_s;  // The controller may have other sinks than these.
constexpr std::int64_t last_command_timeout_ns = 2 * ns_per_s;
constexpr std::int64_t lost_command_timeout_ns = 5 * ns_per_s;  // For one that is known to have left the controller.
constexpr std::int64_t final_command_timeout_ns = 200 * ns_per_ms;
constexpr std::int64_t presence_check_ns = 20 * ns_per_ms;
constexpr std::int64_t brief_nap_ns = 20 * ns_per_us;

}  // namespace

Pacer::Pacer(const System& system, const Links& links, const Pacing& pacing, CommandReceiver& commands,
             std::function<Traffic()> pump)
    : links_(links),
      pacing_(pacing),
      commands_(commands),
      pump_(std::move(pump)),
      acks_(links.ack_socket),
      timeout_(system.frame_timeout, pacing.has_optics) {}

bool Pacer::has_cameras() const {
  bool has_all = true;
  for (const auto& camera : links_.cameras) has_all = camera->connect() && has_all;
  return has_all;
}

bool Pacer::wait_for_controller() {
  const std::int64_t start_ns = now_ns();
  std::int64_t without_cameras_ns = start_ns;
  for (bool has_said = false; !pacing_.must_stop(); nap_ns(ns_per_ms)) {
    // First, or the cameras might be those of a controller that is ending, and the acknowledgements the next one's.
    const bool has_cameras = (!expects_acks_ || acks_.connect()) && this->has_cameras();
    const bool has_mirrors = commands_.connect();
    const std::int64_t now = now_ns();
    if (!has_cameras) without_cameras_ns = now;
    if (has_cameras && (has_mirrors || (!pacing_.is_lock_step && now - without_cameras_ns > mirror_timeout_ns)))
      return true;
    if (!std::exchange(has_said, true) && pacing_.on_waiting) pacing_.on_waiting();
    if (pacing_.frames != UINT64_MAX && now - start_ns > controller_timeout_ns) {
      throw Error("no controller came within 30 s", "start tau0 run with the same configuration");
    }
  }
  return false;
}

void Pacer::reconnect() {
  if (pacing_.is_lock_step && acks_.connect()) {
    expects_acks_ = true;
    // A controller that was stalled may have lost a camera, and then sets it up again.
    poll_until([&] {
      if (std::ranges::all_of(links_.cameras, &CameraLink::is_streaming)) return true;
      acks_.receive();
      return !acks_.is_connected();
    });
  }
  commands_.connect();
}

Pacer::Traffic Pacer::poll() {
  const Traffic traffic = pump_ ? pump_() : Traffic{};
  commands_.take();
  return traffic;
}

bool Pacer::wait_until(std::int64_t due_ns) {
  for (; !pacing_.must_stop(); relax(pacing_.is_dedicated)) {
    const std::int64_t left_ns = due_ns - now_ns();  // First, so that all that was due by then is sent.
    const Traffic traffic = poll();
    if (left_ns <= 0 && !traffic.is_behind) return true;
    if (left_ns > 3 * ns_per_ms && traffic.is_over && !commands_.is_due()) nap_ns(ns_per_ms);
    if (pacing_.has_optics && traffic.is_over) nap_ns(std::min(left_ns, brief_nap_ns));
  }
  return false;
}

// With optics no round trip is timed, so the core goes to the controller almost at once.
void Pacer::poll_until(const std::function<bool()>& condition) {
  const std::int64_t spin_end_ns = now_ns() + (pacing_.has_optics ? brief_nap_ns : ns_per_s);
  while (!pacing_.must_stop()) {
    const bool is_over = poll().is_over;
    if (is_over && condition()) return;
    if (is_over && now_ns() > spin_end_ns) nap_ns(brief_nap_ns);
    relax(pacing_.is_dedicated && !pacing_.is_lock_step);
  }
}

void Pacer::flush() {
  poll_until([] { return true; });
}

bool Pacer::wait_for_command(std::int64_t longest_ns) {
  WakingTime waited;
  poll_until([&] { return !commands_.is_due() || waited.add_ns() > longest_ns; });
  commands_.take();
  return !commands_.is_due();
}

bool Pacer::end_frame(const SentFrame& frame) {
  if (!pacing_.is_lock_step && !frame.is_last) return true;
  flush();
  bool has_controller = true;
  if (frame.is_whole && !pacing_.is_lock_step) wait_for_command(last_command_timeout_ns);
  if (frame.is_whole && pacing_.is_lock_step)
    has_controller = acks_.is_connected() ? wait_for_ack(frame.lacks_sensor) : wait_without_ack(frame.is_dim);
  if (pacing_.must_stop()) return false;
  if (has_controller) return true;
  timeout_.reset();
  return pacing_.frames == UINT64_MAX ? wait_for_controller() : !pacing_.has_optics;
}

bool Pacer::wait_for_ack(bool lacks_sensor) {
  std::optional<FrameAck> ack;
  acks_.request(commands_.latest_frame());
  poll_until([&] { return (ack = acks_.receive()) || !acks_.is_connected(); });
  if (!ack) {
    wait_for_command(final_command_timeout_ns);
    return false;
  }
  if (ack->outcome == Outcome::held_dark || ack->outcome == Outcome::held_non_finite ||
      ack->outcome == Outcome::held_plugin || (lacks_sensor && ack->outcome == Outcome::held_missing))
    return true;
  if (ack->outcome != Outcome::sent) {
    warn(fmt::format("the controller counts frame {} as {}, though it was sent whole", ack->frame,
                     outcome_names.at(static_cast<std::size_t>(ack->outcome))),
         R"(if a pause was the cause, give it "lock_step": true and a longer "frame_timeout_us")");
  } else if (!ack->has_command || !wait_for_command(lost_command_timeout_ns)) {
    warn(fmt::format("the command for frame {} was lost on its way", ack->frame), "see the controller's report");
  }
  return true;
}

bool Pacer::wait_without_ack(bool is_dim) {
  for (std::int64_t left_ns = timeout_.limit_ns(is_dim, commands_.count());; left_ns -= presence_check_ns) {
    if (wait_for_command(std::min(left_ns, presence_check_ns)) || pacing_.must_stop()) break;
    if (pacing_.has_optics && !has_cameras()) return false;
    if (left_ns > presence_check_ns) continue;
    timeout_.note_miss(is_dim, commands_.count());
    warn(fmt::format("frame {} got no command in time, and is taken as held", commands_.latest_frame()),
         "a controller tells for certain if it has the same machine, user and addresses");
    return true;
  }
  timeout_.note_command(is_dim);
  return true;
}

void Pacer::warn(const std::string& cause, const std::string& cure) {
  if (!pacing_.on_warning || pacing_.must_stop() || std::exchange(has_warned_, true)) return;
  pacing_.on_warning(fmt::format("{}, so this run may not repeat bit for bit; {}", cause, cure));
}

}  // namespace tau0::sim
