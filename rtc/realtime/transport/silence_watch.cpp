#include "rtc/realtime/transport/silence_watch.hpp"

#include <algorithm>

namespace tau0 {

SilenceWatch::SilenceWatch(const System& system, Clock& clock) noexcept : clock_(clock) {
  for (std::size_t s = 0; s < system.sensors.size(); ++s)
    tracks_[s].limit_ns = static_cast<std::int64_t>(silent_periods * ns_per_s / system.rate_of(s));
}

void SilenceWatch::check(std::size_t sensor, std::uint64_t activity, std::int64_t polled_ns) noexcept {
  Track& track = tracks_[sensor];
  const bool is_silent = track.transitions.load(std::memory_order_relaxed) % 2 == 1;
  if (activity == track.activity.load(std::memory_order_relaxed)) {
    if (activity != 0 && !is_silent && polled_ns - track.active_ns > track.limit_ns) toggle(track);
    return;
  }
  const std::int64_t now = clock_.now_ns();
  if (is_silent) {
    track.latest_ns = now - track.active_ns;
    track.longest_ns = std::max(track.longest_ns.load(), track.latest_ns.load());
    toggle(track);
  }
  track.activity.store(activity, std::memory_order_relaxed);
  track.active_ns = now;
}

void SilenceWatch::toggle(Track& track) noexcept {
  ++track.transitions;
  changes_.post();
}

Silences SilenceWatch::of(std::size_t sensor) const noexcept {
  const Track& track = tracks_[sensor];
  const std::uint64_t transitions = track.transitions;
  return {(transitions + 1) / 2, transitions % 2 == 1, track.latest_ns, track.longest_ns, track.activity != 0};
}

}  // namespace tau0
