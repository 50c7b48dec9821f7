// Decides which frame an engine works on next, matches the full-rate sensors by number, and gives every number an
// outcome. Nothing here blocks. Real-time, on the CPU or the GPU.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "rtc/model/frame_record.hpp"
#include "rtc/realtime/loop/optional_tracks.hpp"

namespace tau0 {

/// What to do next: nothing (`count` is 0), work on a frame, or record frames as dropped.
struct NextFrames {
  std::uint32_t count = 0;
  Verdict verdict;
};

template <class Memory>
class FrameSequencer {
 public:
  using Track = SensorTrack<Memory>;

  TAU0_DEVICE FrameSequencer(std::span<Track> tracks, std::int64_t timeout_ns) noexcept
      : tracks_(tracks), optional_(tracks), timeout_ns_(timeout_ns) {}

  TAU0_DEVICE static NextFrames skipped(std::uint32_t count) noexcept {
    return {count, {.outcome = Outcome::dropped_skipped, .late = true}};
  }

  /// The frame in hand, or the next one expected.
  [[nodiscard]] TAU0_DEVICE std::uint32_t frame() const noexcept { return frame_; }

  /// Unless its count is 0, it must be followed by `finish`.
  TAU0_DEVICE NextFrames next(std::int64_t now_ns) noexcept {
    survey();
    if (lead_ < 0) {
      if (const std::uint32_t owed = owed_from_before_restart(); owed > 0) return skipped(owed);
      if (!follow_new_numbers(now_ns)) return {};
    }
    started_ns_ = now_ns;
    if (lead_ >= ring_frames) return beyond_the_ring();

    optional_.follow_returns(frame_, lead_);
    bool whole = true;
    for (Track& track : tracks_) {
      track.refresh(frame_);
      whole = whole && !lacks_rows(track);
    }
    return whole && has_newer_whole_frame() ? skipped(1) : NextFrames{1, {}};
  }

  TAU0_DEVICE void finish(std::uint32_t count) noexcept {
    frame_ += count;
    if (lagging_ != no_sensor && tracks_[lagging_].port.is_optional) tracks_[lagging_].is_awaited = false;
    lagging_ = no_sensor;
    bool led = false;
    for (const Track& track : tracks_) led = led || is_leading(track);
    for (Track& track : tracks_) {
      if (led && !track.in_step) {
        note_owed(track);
        drop_out_of_step(track);  // Its frames are counted, as held, under the others' numbers.
      }
      if (track.rows != Track::no_frame) ++track.accounted;
      track.rows = Track::no_frame;
    }
    owed_ -= std::min(owed_, count);
    if (!optional_.follow_majority(frame_)) return;
    for (Track& track : tracks_) drop_out_of_step(track);
  }

  /// Whether this many rows of a sensor's frame have arrived.
  TAU0_DEVICE bool has_rows(std::uint32_t sensor, std::uint32_t rows) noexcept {
    Track& track = tracks_[sensor];
    if (!track.is_awaited) return true;
    if (track.rows < static_cast<std::int32_t>(rows)) track.refresh(frame_);
    return track.rows >= static_cast<std::int32_t>(rows);
  }

  /// Whether `has_rows` has seen every sensor's last row.
  [[nodiscard]] TAU0_DEVICE bool seen_whole() const noexcept {
    bool whole = true;
    for (const Track& track : tracks_) whole = whole && !lacks_rows(track);
    return whole;
  }

  /// Why the frame in hand will never be whole; `sent` while it still may be.
  TAU0_DEVICE Verdict reason_to_give_up(std::int64_t now_ns, bool is_all_sent = false) noexcept {
    // Heads first and rows second: rows that are short after the writer has moved on are final.
    survey();
    // One sensor is not awaited until another's frames are overwritten, or a dead camera would look like a slow engine.
    bool waited_enough = lead_ >= ring_frames - 2 || now_ns - started_ns_ > timeout_ns_;
    bool has_begun = false;
    bool has_whole = false;
    for (Track& track : tracks_) {
      track.refresh(frame_);
      waited_enough = waited_enough || (track.was_in_step && !track.port.is_optional);  // A camera has restarted.
      has_begun = has_begun || (track.is_awaited && track.rows != Track::no_frame);
      has_whole = has_whole || (track.is_awaited && !lacks_rows(track));
    }
    Verdict verdict;
    for (std::uint32_t s = 0; s < tracks_.size(); ++s) {
      Track& track = tracks_[s];
      if (!lacks_rows(track)) continue;
      const bool is_over = waited_enough || has_moved_on(track) || is_overdue(track, is_all_sent);
      if (is_over && falls_silent(track, has_begun, has_whole)) track.is_awaited = false;
      if (is_over && verdict.outcome == Outcome::sent) verdict = loss(s);
    }
    return verdict;
  }

  /// Reads the arrival times of a whole frame, once. They are good only if `check_lap` passes afterwards.
  /// `poll` lets the sources run.
  template <class Poll>
  TAU0_DEVICE void read_times(FrameRecord& record, const Poll& poll) noexcept {
    record.first_pixel_ns = INT64_MAX;
    record.last_pixel_ns = INT64_MIN;
    std::int64_t latest_start_ns = INT64_MIN;
    std::uint8_t earliest = 0;
    std::uint8_t latest = 0;
    bool are_all_stamped = true;
    for (std::uint32_t s = 0; s < tracks_.size(); ++s) {
      const Track& track = tracks_[s];
      if (!track.is_awaited) continue;
      are_all_stamped = are_all_stamped && track.port.is_stamped;
      if (!track.port.is_stamped) continue;
      const std::int64_t first = read_stamp(track.slot(frame_).first_pixel_ns);
      const std::int64_t last = read_stamp(track.slot(frame_).last_pixel_ns);
      if (first < record.first_pixel_ns) earliest = static_cast<std::uint8_t>(s);
      if (first > latest_start_ns) latest = static_cast<std::uint8_t>(s);
      latest_start_ns = std::max(latest_start_ns, first);
      record.first_pixel_ns = std::min(record.first_pixel_ns, first);
      record.last_pixel_ns = std::max(record.last_pixel_ns, last);
    }
    if (tracks_.size() < 2) return;
    // Frames that start together cost no further read of a ring.
    const bool is_skewed = earliest != latest && skew_limit().is_exceeded(record.first_pixel_ns, latest_start_ns);
    if (is_skewed) poll();  // The early sensor's next frame may have come since its source last ran.
    const bool lags = is_skewed && shows_lag(tracks_[earliest], tracks_[latest]);
    const std::uint8_t behind = lags || are_all_stamped ? no_sensor : two_frames_behind();
    const bool is_early_wrong = !optional_.may_lead(tracks_[earliest]);
    const std::uint8_t wrong = is_early_wrong ? earliest : latest;
    lagging_ = lag_filter_.update(lags ? wrong : behind);
  }

  /// `sent` if all that was read of the frame in hand belongs to it, and to one exposure as far as `read_times` saw.
  [[nodiscard]] TAU0_DEVICE Verdict check_lap() const noexcept {
    Memory::fence_reads();
    for (std::uint32_t s = 0; s < tracks_.size(); ++s) {
      if (tracks_[s].is_awaited && tracks_[s].rows_of(frame_) < tracks_[s].rows) return loss(s);
    }
    return {lagging_ == no_sensor ? Outcome::sent : Outcome::held_missing, lagging_};
  }

 private:
  static constexpr auto ring_frames = static_cast<std::int32_t>(frame_slots);

  [[nodiscard]] TAU0_DEVICE static bool lacks_rows(const Track& track) noexcept {
    return track.is_awaited && track.rows < track.height();
  }

  [[nodiscard]] TAU0_DEVICE bool has_moved_on(const Track& track) const noexcept {
    return track.in_step ? frames_between(frame_, track.head) > 0 : track.has_uncounted_frames() && is_far_off(track);
  }

  /// An optional sensor has a period to begin its frame, and another to end it.
  [[nodiscard]] TAU0_DEVICE bool is_overdue(const Track& track, bool is_all_sent) const noexcept {
    return track.port.is_optional &&
           (track.was_in_step || lead_ >= 2 || (track.rows == Track::no_frame && (lead_ >= 1 || is_all_sent)));
  }

  /// For a sensor whose frame is given up: whether the others go on, and it has not just lost this one.
  [[nodiscard]] TAU0_DEVICE bool falls_silent(const Track& track, bool has_any_begun,
                                              bool is_any_whole) const noexcept {
    const std::int32_t ahead = frames_between(frame_, track.head);
    if (!track.port.is_optional || (track.in_step && ahead > 0 && ahead <= lead_ + 1)) return false;
    return track.rows == Track::no_frame ? has_any_begun : is_any_whole;
  }

  [[nodiscard]] TAU0_DEVICE bool is_leading(const Track& track) const noexcept {
    return track.in_step && optional_.may_lead(track);
  }

  [[nodiscard]] TAU0_DEVICE SkewLimit skew_limit() const noexcept {
    return {tracks_[0].port.period_ns, tracks_[0].port.max_skew_ns};
  }

  TAU0_DEVICE static std::int64_t read_stamp(std::uint64_t& word) noexcept {
    return static_cast<std::int64_t>(Memory::load_acquire(word));
  }

  [[nodiscard]] TAU0_DEVICE bool shows_lag(const Track& early, const Track& late) const noexcept {
    return skew_limit().shows_lag({early.start_of(frame_ - 1), early.start_of(frame_), early.start_of(frame_ + 1)},
                                  {late.start_of(frame_ - 1), late.start_of(frame_)},
                                  read_stamp(late.slot(frame_).last_pixel_ns));
  }

  [[nodiscard]] TAU0_DEVICE std::int32_t lead_of(const Track& track) const noexcept {
    const Progress newest = Progress::unpack(Memory::load_acquire(track.port.ring.header().head));
    return newest.epoch == track.epoch ? frames_between(frame_, newest.number - track.port.frame_offset) : 0;
  }

  /// Without stamps there is only the order: a sensor two numbers behind another is over a period late.
  [[nodiscard]] TAU0_DEVICE std::uint8_t two_frames_behind() const noexcept {
    if (skew_limit().max_skew_ns == 0 || skew_limit().max_skew_ns > skew_limit().period_ns) return no_sensor;
    std::int32_t lead = 0;
    std::uint8_t first = 0;
    for (std::uint32_t s = 0; s < tracks_.size(); ++s) {
      const std::int32_t own = tracks_[s].is_awaited ? lead_of(tracks_[s]) : 0;
      if (own > lead) first = static_cast<std::uint8_t>(s);
      lead = std::max(lead, own);
    }
    // Each is read again, so that a pause of this thread cannot make it seem behind.
    for (std::uint32_t s = 0; lead >= 2 && s < tracks_.size(); ++s) {
      if (tracks_[s].is_awaited && lead_of(tracks_[s]) <= lead - 2)
        return optional_.may_lead(tracks_[first]) ? static_cast<std::uint8_t>(s) : first;
    }
    return no_sensor;
  }

  [[nodiscard]] TAU0_DEVICE bool is_far_off(const Track& track) const noexcept {
    const std::int32_t ahead = frames_between(frame_, track.head);
    return ahead < -ring_frames || ahead > 2 * ring_frames;
  }

  TAU0_DEVICE static void drop_out_of_step(Track& track) noexcept {
    track.in_step = false;
    track.was_in_step = false;
    track.resume = track.head + 1;
  }

  TAU0_DEVICE void bring_in_step(Track& track) const noexcept {
    const std::int32_t waiting = frames_between(frame_, track.head) + 1;
    const std::int32_t since_resume = frames_between(track.resume, track.head) + 1;
    track.accounted += static_cast<std::uint32_t>(track.backlog_at_head() - std::min(waiting, since_resume));
    if (frames_between(track.at_restart, track.accounted) < 0) track.accounted = track.at_restart;
    track.in_step = true;
    track.was_in_step = false;
    track.rows = Track::no_frame;
  }

  /// Updates `lead_`, and takes back any sensor whose numbers agree with the others' again.
  TAU0_DEVICE void survey() noexcept {
    bool led = false;
    lead_ = -1;
    for (Track& track : tracks_) {
      if (!track.port.is_slow()) track.survey(frame_);
      if (!is_leading(track)) continue;
      led = true;
      lead_ = std::max(lead_, frames_between(frame_, track.head));
    }
    if (!led) return;
    for (Track& track : tracks_) {
      // A sensor that restarted within the frame in hand stays out: its rows so far are of another exposure.
      if (!track.has_uncounted_frames() || track.rows != Track::no_frame) continue;
      const std::int32_t ahead = frames_between(frame_, track.head);
      if (ahead < 0 || ahead - ring_frames > lead_) continue;
      bring_in_step(track);
      if (optional_.may_lead(track)) lead_ = std::max(lead_, ahead);
    }
  }

  /// Frames that came before the cameras restarted, and that the engine had not reached.
  TAU0_DEVICE std::uint32_t owed_from_before_restart() noexcept {
    for (const Track& track : tracks_) {
      if (is_leading(track)) return 0;
    }
    for (Track& track : tracks_) note_owed(track);
    return owed_;
  }

  TAU0_DEVICE void note_owed(Track& track) noexcept {
    const std::int32_t owed = track.was_in_step ? frames_between(track.accounted, track.at_restart) : 0;
    owed_ = std::max(owed_, static_cast<std::uint32_t>(std::max(owed, 0)));
    track.was_in_step = false;
  }

  /// Takes up the numbers of a sensor that has started or restarted, unless those in step are still sending.
  TAU0_DEVICE bool follow_new_numbers(std::int64_t now_ns) noexcept {
    if (now_ns - started_ns_ > timeout_ns_) optional_.await_senders(frame_);
    Track* leader = nullptr;
    for (Track& track : tracks_) {
      if (!optional_.may_lead(track)) continue;
      if (track.in_step && !is_far_off(track) && now_ns - started_ns_ <= timeout_ns_) return false;
      if (!track.has_uncounted_frames()) continue;
      if (leader == nullptr || frames_between(leader->resume, track.resume) < 0) leader = &track;
    }
    if (leader == nullptr) return false;
    for (Track& track : tracks_) {
      if (track.in_step) drop_out_of_step(track);
    }
    frame_ = leader->resume;
    owed_ = 0;
    bring_in_step(*leader);
    survey();
    return lead_ >= 0;
  }

  /// Drops the numbers that have left the ring: first as many as came, then as many as never did.
  TAU0_DEVICE NextFrames beyond_the_ring() noexcept {
    const std::int32_t count = lead_ - (ring_frames - 2);
    std::int32_t came = 0;
    bool overran = false;
    for (Track& track : tracks_) {
      if (!track.in_step || !track.is_awaited) continue;
      // The ring before the backlog: a frame that arrives in between then errs on the side of `late`.
      std::int32_t kept = 0;
      for (std::int32_t back = 0; back < ring_frames - 1; ++back) {
        kept += track.rows_of(frame_ + static_cast<std::uint32_t>(lead_ - back)) != Track::no_frame ? 1 : 0;
      }
      const std::int32_t gone = std::max(0, std::min(track.backlog() - kept, count));
      track.accounted += static_cast<std::uint32_t>(gone);
      came = std::max(came, gone);
      overran = overran || track.overran(frame_);
    }
    if (came > 0) return skipped(static_cast<std::uint32_t>(came));
    return {static_cast<std::uint32_t>(count), {.outcome = Outcome::dropped_absent, .late = overran}};
  }

  [[nodiscard]] TAU0_DEVICE bool has_newer_whole_frame() const noexcept {
    for (std::int32_t ahead = lead_; ahead > 0; --ahead) {
      bool whole = true;
      for (const Track& track : tracks_) {
        whole =
            whole && (!track.is_awaited || track.rows_of(frame_ + static_cast<std::uint32_t>(ahead)) >= track.height());
      }
      if (whole) return true;
    }
    return false;
  }

  /// The verdict on a frame that this sensor did not deliver.
  [[nodiscard]] TAU0_DEVICE Verdict loss(std::uint32_t sensor) const noexcept {
    const Track& track = tracks_[sensor];
    const auto index = static_cast<std::uint8_t>(sensor);
    if (track.in_step && track.backlog() > ring_frames) return {Outcome::dropped_lapped, index, true};
    const bool late = track.overran(frame_);
    if (track.rows != Track::no_frame) return {Outcome::held_incomplete, index, late};
    for (const Track& other : tracks_) {
      if (other.rows != Track::no_frame) return {Outcome::held_missing, index, late};
    }
    return {Outcome::dropped_absent, no_sensor, late};
  }

  std::span<Track> tracks_;
  OptionalTracks<Memory> optional_;
  std::int64_t timeout_ns_;
  std::uint32_t frame_ = 0;
  std::int32_t lead_ = -1;  ///< How far the newest frame begun lies ahead of `frame_`; -1 if none is due.
  std::uint32_t owed_ = 0;  ///< How many numbers from `frame_` on a sensor had sent before it restarted.
  std::int64_t started_ns_ = 0;
  LagFilter lag_filter_;
  std::uint8_t lagging_ = no_sensor;  ///< The sensor whose frame in hand is of a later exposure than another's.
};

}  // namespace tau0
