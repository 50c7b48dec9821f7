#include "sim/pacer.hpp"

#include <algorithm>
#include <utility>

#include "rtc/base/clock.hpp"
#include "rtc/base/error.hpp"
#include "rtc/realtime/loop/real_time_thread.hpp"

namespace tau0::sim {
namespace {

constexpr std::int64_t patience_ns = 30 * ns_per_s;
constexpr std::int64_t mirror_patience_ns = 2 * ns_per_s;  // The controller may have other sinks than these.
constexpr std::int64_t last_answer_ns = 2 * ns_per_s;
constexpr std::int64_t bright_patience_ns = 5 * ns_per_s;
constexpr std::int64_t dim_patience_ns = 200 * ns_per_ms;
constexpr std::int64_t silent_patience_ns = 2 * ns_per_ms;
constexpr std::int64_t presence_check_ns = 20 * ns_per_ms;
constexpr std::int64_t brief_nap_ns = 20 * ns_per_us;
constexpr std::uint64_t trusted_streak = 100;

}  // namespace

Pacer::Pacer(const System& system, const Links& links, const Pacing& pacing, Answers& answers,
             std::function<Traffic()> pump)
    : links_(links),
      pacing_(pacing),
      answers_(answers),
      pump_(std::move(pump)),
      step_patience_ns_(std::max<std::int64_t>(ns_per_s, std::chrono::nanoseconds(system.frame_timeout).count())) {}

bool Pacer::has_cameras() const {
  bool has_all = true;
  for (const auto& camera : links_.cameras) has_all = camera->connect() && has_all;
  return has_all;
}

bool Pacer::wait_for_controller() {
  const std::int64_t start_ns = now_ns();
  std::int64_t without_cameras_ns = start_ns;
  for (bool has_said = false; !pacing_.must_stop(); nap_ns(ns_per_ms)) {
    const bool has_cameras = this->has_cameras();
    const bool has_mirrors = answers_.connect();
    const std::int64_t now = now_ns();
    if (!has_cameras) without_cameras_ns = now;
    if (has_cameras && (has_mirrors || (!pacing_.is_lock_step && now - without_cameras_ns > mirror_patience_ns)))
      return true;
    if (!std::exchange(has_said, true) && pacing_.on_waiting) pacing_.on_waiting();
    if (pacing_.frames != UINT64_MAX && now - start_ns > patience_ns) {
      throw Error("no controller came within 30 s", "start tau0 run with the same configuration");
    }
  }
  return false;
}

Pacer::Traffic Pacer::attend() {
  const Traffic traffic = pump_ ? pump_() : Traffic{};
  answers_.take();
  return traffic;
}

bool Pacer::wait_until(std::int64_t due_ns) {
  for (; !pacing_.must_stop(); relax(pacing_.is_dedicated)) {
    const std::int64_t left_ns = due_ns - now_ns();  // First, so that all that was due by then is sent.
    const Traffic traffic = attend();
    if (left_ns <= 0 && !traffic.is_behind) return true;
    if (left_ns > 3 * ns_per_ms && traffic.is_over && !answers_.is_due()) nap_ns(ns_per_ms);
    if (pacing_.is_physical && traffic.is_over) nap_ns(std::min(left_ns, brief_nap_ns));
  }
  return false;
}

bool Pacer::wait_for_answer(bool was_whole, std::int64_t longest_ns) {
  for (std::int64_t since_ns = now_ns(); !pacing_.must_stop(); relax(pacing_.is_dedicated && !pacing_.is_lock_step)) {
    const std::int64_t now = now_ns();
    if (!attend().is_over) {
      since_ns = now;
    } else if (!was_whole || !answers_.is_due() || now - since_ns > longest_ns) {
      return true;
    }
  }
  return false;
}

bool Pacer::keep_step(bool was_whole) {
  return !pacing_.is_lock_step || wait_for_answer(was_whole, step_patience_ns_);
}

bool Pacer::follow(bool was_whole, bool was_dim) {
  if (!wait_for_answer(false, 0)) return false;
  if (!was_whole) return true;
  const bool is_silent = miss_ && miss_->answers == answers_.count() && (was_dim || !miss_->was_dim);
  const std::uint64_t streak = std::exchange(dim_answered_, 0);
  const std::int64_t longest_ns = was_dim && streak < trusted_streak ? dim_patience_ns : bright_patience_ns;
  const std::int64_t start_ns = now_ns();
  const std::int64_t end_ns = start_ns + (is_silent ? silent_patience_ns : longest_ns);
  for (std::int64_t check_ns = std::min(end_ns, start_ns + presence_check_ns); !pacing_.must_stop();) {
    const std::int64_t now = now_ns();
    answers_.take();
    if (!answers_.is_due()) {
      if (was_dim) dim_answered_ = streak + 1;
      return true;
    }
    if (now >= check_ns && !has_cameras()) {
      miss_.reset();
      return pacing_.frames == UINT64_MAX && wait_for_controller();
    }
    if (now >= end_ns) {
      miss_ = {answers_.count(), was_dim};
      return true;
    }
    if (now >= check_ns) check_ns = now + presence_check_ns;
    if (now - start_ns > brief_nap_ns) nap_ns(brief_nap_ns);
  }
  return false;
}

bool Pacer::finish(bool was_whole) {
  return wait_for_answer(was_whole, pacing_.is_lock_step ? step_patience_ns_ : last_answer_ns);
}

}  // namespace tau0::sim
