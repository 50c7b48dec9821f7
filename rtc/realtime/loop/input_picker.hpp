// Picks a frame for each slow sensor as a frame of the loop begins: its newest whole one, whatever its number. Nothing
// here waits. Real-time, on the CPU or the GPU.
#pragma once

#include <span>

#include "rtc/model/frame_record.hpp"
#include "rtc/model/sensor_inputs.hpp"
#include "rtc/realtime/rings/sensor_track.hpp"

namespace tau0 {

template <class Memory>
class InputPicker {
 public:
  using Track = SensorTrack<Memory>;
  /// For so many of its own periods a frame is used. Longer, and an integrator would overshoot on a dead camera's last.
  static constexpr std::uint32_t most_periods = 2;

  TAU0_DEVICE explicit InputPicker(std::span<Track> tracks) noexcept : tracks_(tracks) {}

  [[nodiscard]] TAU0_DEVICE bool is_needed() const noexcept {
    bool is_needed = false;
    for (const Track& track : tracks_) is_needed = is_needed || track.port.is_slow() || track.port.is_optional;
    return is_needed;
  }

  /// All but the cuts and `has_past`.
  TAU0_DEVICE void pick(SensorInputs& inputs) const noexcept {
    std::uint32_t absent = 0;
    std::uint32_t renewed = 0;
    for (std::uint32_t s = 0; s < tracks_.size(); ++s) {
      Track& track = tracks_[s];
      if (!track.port.is_slow()) {
        absent |= (track.is_awaited ? 0U : 1U) << s;
        continue;
      }
      take_newest(track);
      inputs.slots.set(s, Progress::unpack(track.picked).number % frame_slots);
      absent |= (track.picked == 0 ? 1U : 0U) << s;
      renewed |= (track.picked != 0 && track.picked != track.used ? 1U : 0U) << s;
    }
    inputs.absent = absent;
    inputs.renewed = renewed;
  }

  /// `sent` unless a frame that was picked has been overwritten, or the loop lacks one that it needs.
  [[nodiscard]] TAU0_DEVICE Verdict check() const noexcept {
    for (std::uint32_t s = 0; s < tracks_.size(); ++s) {
      const Track& track = tracks_[s];
      const auto index = static_cast<std::uint8_t>(s);
      if (!track.port.is_slow()) continue;
      if (track.picked == 0 && !track.port.is_optional) return {Outcome::held_missing, index};
      if (track.picked != 0 && !has_picked(track)) return {Outcome::dropped_lapped, index, true};
    }
    return {};
  }

  TAU0_DEVICE void finish(const FrameRecord& record) const noexcept {
    for (Track& track : tracks_) {
      if (track.picked == 0) continue;
      if (record.verdict.outcome == Outcome::sent) track.used = track.picked;
      track.uses_left -= std::min(track.uses_left, record.count);
    }
  }

 private:
  TAU0_DEVICE static std::uint64_t progress_of(const Track& track, std::uint32_t number) noexcept {
    return Memory::load_acquire(track.port.ring.slot(number).progress);
  }
  TAU0_DEVICE static bool has_picked(const Track& track) noexcept {
    return progress_of(track, Progress::unpack(track.picked).number) == track.picked;
  }

  TAU0_DEVICE static void take_newest(Track& track) noexcept {
    Progress whole = Progress::unpack(Memory::load_acquire(track.port.ring.header().head));
    whole.rows = static_cast<std::uint16_t>(track.height());
    std::uint64_t found = progress_of(track, whole.number);
    if (found != whole.pack()) found = progress_of(track, --whole.number);
    if (found == whole.pack() && found != track.newest) {
      track.picked = track.newest = whole.pack();
      track.uses_left = most_periods * track.port.rate_divisor;
    } else if (track.uses_left == 0 || (found != track.picked && !has_picked(track))) {
      track.picked = 0;
    }
  }

  std::span<Track> tracks_;
};

}  // namespace tau0
