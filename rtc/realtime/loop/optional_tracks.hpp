// The frame sequencer's rules for optional sensors at the full rate: whose numbers the loop follows, and when a camera
// that it has stopped waiting for is awaited again. Real-time, on the CPU or the GPU.
#pragma once

#include <span>

#include "rtc/realtime/loop/skew.hpp"
#include "rtc/realtime/rings/sensor_track.hpp"

namespace tau0 {

template <class Memory>
class OptionalTracks {
 public:
  using Track = SensorTrack<Memory>;

  TAU0_DEVICE explicit OptionalTracks(std::span<Track> tracks) noexcept : tracks_(tracks) {
    for (const Track& track : tracks) has_required_ = has_required_ || (track.is_awaited && !track.port.is_optional);
  }

  /// Whether the loop follows its numbers. An optional camera with wrong ones must not take the others with it.
  [[nodiscard]] TAU0_DEVICE bool may_lead(const Track& track) const noexcept {
    return track.is_awaited && !(has_required_ && track.port.is_optional);
  }

  /// As a frame begins. `lead` is how far the leaders have gone beyond it.
  TAU0_DEVICE void follow_returns(std::uint32_t frame, std::int32_t lead) noexcept {
    for (Track& track : tracks_) {
      if (!is_left_out(track)) continue;
      track.whole_frames = keeps_up(track, frame, lead) ? (track.whole_frames + 1) % (returning_frames + 1) : 0;
      track.is_awaited = track.whole_frames == returning_frames;
    }
  }

  /// Between frames. If all are optional, and more of those that are left out send frames with numbers that agree than
  /// there are leaders, then the leaders had the wrong numbers. True if they have changed places.
  TAU0_DEVICE bool follow_majority(std::uint32_t frame) noexcept {
    if (has_required_ || frame - counted_frame_ < counting_frames) return false;
    counted_frame_ = frame;
    std::uint32_t leaders = 0;
    std::uint32_t most = 0;
    std::uint32_t head = 0;
    for (const Track& track : tracks_) {
      leaders += track.is_awaited ? 1 : 0;
      std::uint32_t count = 0;
      for (const Track& other : tracks_) count += is_sending(track) && is_sending_near(other, track.head) ? 1 : 0;
      if (count > most) head = track.head;
      most = std::max(most, count);
    }
    for (Track& track : tracks_) {
      if (most > leaders) track.is_awaited = is_sending_near(track, head);
      track.counted = track.head_count;
      track.was_left_out = is_left_out(track);
    }
    return most > leaders;
  }

  /// Once the leaders have been silent for long: any camera that sends may take their place.
  TAU0_DEVICE void await_senders(std::uint32_t frame) noexcept {
    for (Track& track : tracks_) {
      const bool sends = track.in_step ? frames_between(frame, track.head) >= 0 : track.has_uncounted_frames();
      if (has_required_ || !is_left_out(track) || !sends) continue;
      track.is_awaited = true;
      track.in_step = false;
      track.resume = track.head;  // What it has sent meanwhile was not lost to the engine's delay.
    }
  }

 private:
  /// Each silence costs a frame, so a camera that comes and goes must not be awaited at once.
  static constexpr std::uint32_t returning_frames = 16;
  /// One that sends throughout so many frames has had the time to return.
  static constexpr std::uint32_t counting_frames = 2 * returning_frames;

  TAU0_DEVICE static bool is_left_out(const Track& track) noexcept {
    return !track.is_awaited && !track.port.is_slow();
  }

  TAU0_DEVICE static bool is_sending(const Track& track) noexcept {
    return is_left_out(track) && track.was_left_out &&
           static_cast<std::uint16_t>(track.head_count - track.counted) >= counting_frames * 3 / 4;
  }
  TAU0_DEVICE static bool is_sending_near(const Track& track, std::uint32_t head) noexcept {
    return is_sending(track) && track.head - head + 1 <= 2;
  }

  /// By the frame before the last, since the last may still be read out.
  [[nodiscard]] TAU0_DEVICE bool keeps_up(const Track& track, std::uint32_t frame, std::int32_t lead) const noexcept {
    const std::int32_t ahead = frames_between(frame, track.head);
    if (ahead < -1 || ahead > lead + 1 || track.rows_of(frame - 2) < track.height()) return false;
    const SkewLimit limit{track.port.period_ns, track.port.max_skew_ns};
    for (const Track& leader : tracks_) {
      if (!may_lead(leader) || !leader.port.is_stamped || !track.port.is_stamped) continue;
      const std::int64_t own_ns = track.start_of(frame - 2);
      const std::int64_t leaders_ns = leader.start_of(frame - 2);
      return leaders_ns == 0 || !limit.is_exceeded(std::min(own_ns, leaders_ns), std::max(own_ns, leaders_ns));
    }
    return true;
  }

  std::span<Track> tracks_;
  bool has_required_ = false;
  std::uint32_t counted_frame_ = 0;
};

}  // namespace tau0
