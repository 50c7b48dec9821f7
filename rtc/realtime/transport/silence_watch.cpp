#include "rtc/realtime/transport/silence_watch.hpp"

#include <algorithm>

#include "rtc/base/clock.hpp"

namespace tau0 {

SilenceWatch::SilenceWatch(double rate_hz) noexcept
    : limit_ns_(static_cast<std::int64_t>(silent_periods * ns_per_s / rate_hz)) {
  sem_init(&changes_, 0, 0);
}

SilenceWatch::~SilenceWatch() {
  sem_destroy(&changes_);
}

void SilenceWatch::look(std::size_t sensor, std::uint64_t pulse, std::int64_t polled_ns) noexcept {
  Track& track = tracks_[sensor];
  const bool is_silent = track.turns.load(std::memory_order_relaxed) % 2 == 1;
  if (pulse == track.pulse) {
    if (pulse != 0 && !is_silent && polled_ns - track.heard_ns > limit_ns_) turn(track);
    return;
  }
  const std::int64_t now = now_ns();
  if (is_silent) {
    track.latest_ns = now - track.heard_ns;
    track.longest_ns = std::max(track.longest_ns.load(), track.latest_ns.load());
    turn(track);
  }
  track.pulse = pulse;
  track.heard_ns = now;
}

// Posting takes no lock, and never waits.
void SilenceWatch::turn(Track& track) noexcept {
  ++track.turns;
  sem_post(&changes_);
}

Silences SilenceWatch::of(std::size_t sensor) const noexcept {
  const Track& track = tracks_[sensor];
  const std::uint64_t turns = track.turns;
  return {(turns + 1) / 2, turns % 2 == 1, track.latest_ns, track.longest_ns};
}

void SilenceWatch::wait(std::int64_t duration_ns) noexcept {
  const std::int64_t deadline_ns = now_ns() + duration_ns;
  const timespec deadline{deadline_ns / ns_per_s, deadline_ns % ns_per_s};
  sem_clockwait(&changes_, CLOCK_MONOTONIC, &deadline);
  while (sem_trywait(&changes_) == 0) continue;
}

}  // namespace tau0
