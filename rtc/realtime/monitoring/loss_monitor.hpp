// Follows the optional sensors: which are lost, and how one that is back fades in. Real-time for the loop's thread; any
// thread may read the states.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <span>
#include <string_view>

#include "rtc/model/sensor_inputs.hpp"

namespace tau0 {

enum class SensorState : std::uint8_t {
  used,
  returning,  ///< It is back, and waits for its matrix or fades in.
  dark,       ///< Or its values are not finite.
  silent,
  frozen,
};
constexpr std::array<std::string_view, 5> sensor_state_names{"used", "returning", "dark", "silent", "frozen"};

constexpr bool is_lost(SensorState state) noexcept {
  return state >= SensorState::dark;
}

/// How an engine marks the slopes of an optional sensor that it has gone without.
inline bool are_lost(std::span<const float> slopes) noexcept {
  return std::ranges::all_of(slopes, [](float slope) { return std::bit_cast<std::uint32_t>(slope) == 1U << 31U; });
}

class LossMonitor {
 public:
  /// For one sensor of each frame that was sent. `seen` is `used` if the engine has a good frame of it, and
  /// `is_left_out` says that the matrix in force is the one without it. True if its state has changed.
  bool observe(std::size_t sensor, std::uint32_t rate_divisor, SensorState seen, bool is_closed,
               bool is_left_out) noexcept {
    Track& track = tracks_[sensor];
    const SensorState before = track.state.load(std::memory_order_relaxed);
    SensorState state = before;
    if (is_lost(seen)) {
      track.good_frames = 0;
      if (is_lost(before) || seen == SensorState::frozen ||
          ++track.bad_frames >= std::max(losing_frames, least_own_frames * rate_divisor))
        state = seen;
    } else {
      track.bad_frames = 0;
      if (is_lost(before) &&
          (!is_closed || ++track.good_frames >= std::max(returning_frames, least_own_frames * rate_divisor)))
        state = SensorState::returning;
    }
    if (is_lost(state) || is_left_out) {
      track.fade_frames = SensorInputs::full_cut * frames_per_cut;
    } else if (track.fade_frames > 0) {
      track.fade_frames = is_closed ? track.fade_frames - 1 : 0;
    }
    if (!is_lost(state)) state = track.fade_frames > 0 ? SensorState::returning : SensorState::used;
    cuts_.set(sensor, divide_up(track.fade_frames, frames_per_cut));
    track.state.store(state, std::memory_order_relaxed);
    return state != before;
  }

  /// For the coming frame.
  [[nodiscard]] const SensorNibbles& cuts() const noexcept { return cuts_; }
  [[nodiscard]] SensorState state(std::size_t sensor) const noexcept { return tracks_[sensor].state; }

 private:
  // A star that flickers is neither given up for a frame or two, nor taken back for them.
  static constexpr std::uint32_t losing_frames = 10;
  static constexpr std::uint32_t returning_frames = 50;
  static constexpr std::uint32_t least_own_frames = 3;
  static constexpr std::uint32_t frames_per_cut = 4;

  struct Track {
    std::atomic<SensorState> state{SensorState::used};
    std::uint32_t bad_frames = 0;
    std::uint32_t good_frames = 0;
    std::uint32_t fade_frames = 0;
  };

  std::array<Track, max_sensors> tracks_;
  SensorNibbles cuts_;
};

}  // namespace tau0
