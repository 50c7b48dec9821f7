// The loop that every engine runs, on one processor thread or one GPU thread. It waits, decides and publishes; the
// arithmetic is left to the engine's processor. Real-time.
#pragma once

#include <cstdint>
#include <span>

#include "rtc/model/packed/layout.hpp"
#include "rtc/realtime/loop/frame_sequencer.hpp"
#include "rtc/realtime/rings/command_ring.hpp"

namespace tau0 {

struct LoopSettings {
  CommandRing commands;
  std::span<const Band> bands;
  std::int64_t frame_timeout_ns = 0;
  std::uint64_t frame_limit = UINT64_MAX;
};

/// Parameter sets alternate between two banks.
constexpr std::uint32_t bank_of(std::uint64_t version) noexcept {
  return static_cast<std::uint32_t>(version % 2);
}

/// A FrameProcessor provides:
///   Memory, polls_per_check        how shared words are read, and how often a wait looks at more than its one word
///   now_ns(), must_stop()          the clock, and whether to end
///   poll(), idle(), deliver()      let the sources run, pass the time, let the sinks run
///   adopt(bank, loop parameters)          switch parameters; the other banks are untouched from then on
///   begin(cue)                     a frame is about to be worked on
///   measure(frame, first, end)     slopes of these bands; returns when their pixels have been read
///   multiply(first, end)           add these bands' share of R·s
///   anticipate(entry)              `control` comes next unless the lap check fails, so it may be begun
///   control(entry)                 the control law, into the command ring; keeps the new state only if it says `sent`
///   ring_bells()                   tell the devices that the engine serves itself of the command that was just kept
///   describe(entry), abandon()     end a frame: write its slopes into the command ring, or forget it
///   update_history(recall)                between frames, for a law that looks back: all terms but the coming frame's
///   own
template <class FrameProcessor>
class FrameLoop {
 public:
  using Memory = typename FrameProcessor::Memory;
  using Track = SensorTrack<Memory>;

  TAU0_DEVICE FrameLoop(FrameProcessor& processor, std::span<Track> tracks, const LoopSettings& settings) noexcept
      : processor_(processor), tracks_(tracks), settings_(settings), sequencer_(tracks, settings.frame_timeout_ns) {}

  TAU0_DEVICE void run() noexcept {
    for (std::uint64_t left = settings_.frame_limit; left > 0 && !processor_.must_stop();) {
      const bool may_begin = heed_staged_parameters();
      processor_.poll();
      const std::int64_t begun_ns = processor_.now_ns();
      const Turn turn = may_begin && has_free_entry() ? next_turn(begun_ns) : Turn{};
      if (turn.count == 0) {
        processor_.idle();
        continue;
      }
      const auto count = static_cast<std::uint32_t>(std::min<std::uint64_t>(turn.count, left));
      FrameRecord record{.frame = sequencer_.frame(),
                         .count = count,
                         .verdict = turn.verdict,
                         .version = version_,
                         .closed_frames = loop_parameters_.closed_frames,
                         .mode = loop_parameters_.mode};
      if (!is_dropped(turn.verdict.outcome))
        loop_parameters_.mode == LoopMode::parked ? let_pass(record) : work_on(record);
      // After a hang the supervisor may have the mirrors, and a bell must not ring an old command in between.
      if (stopping_ || (processor_.now_ns() - begun_ns > suspect_frame_ns && processor_.must_stop())) break;
      publish(record);
      sequencer_.finish(count);
      left -= count;
    }
    Memory::store_release(words().ended, 1);
  }

 private:
  static constexpr std::int64_t suspect_frame_ns = 1'000'000'000;

  [[nodiscard]] TAU0_DEVICE bool is_shared() const noexcept { return loop_parameters_.mode == LoopMode::reconstruct; }

  TAU0_DEVICE Turn next_turn(std::int64_t now_ns) noexcept {
    const Turn turn = sequencer_.next(now_ns);
    if (!is_shared() || turn.count == 0 || is_dropped(turn.verdict.outcome)) return turn;
    return (sequencer_.frame() & Memory::load_acquire(words().stride_mask)) == 0 ? turn : sequencer_.skipped(1);
  }

  TAU0_DEVICE void work_on(FrameRecord& record) noexcept {
    const auto band_count = static_cast<std::uint32_t>(settings_.bands.size());
    processor_.begin(loop_parameters_.cue_for(record.frame));
    bool sealed = false;  // The whole frame has been read, so the camera may now overwrite it.
    for (std::uint32_t done = 0; done < band_count;) {
      if (!wait_for(settings_.bands[done].sensor, settings_.bands[done].rows, record)) return;
      // Every band that is there is measured before any is multiplied, or a slow machine would always be lapped.
      std::uint32_t ready = done + 1;
      while (ready < band_count && has_arrived(settings_.bands[ready])) ++ready;
      processor_.measure(record.frame, done, ready);
      sealed = ready == band_count && sequencer_.seen_whole();
      if (sealed) processor_.anticipate(entry_);
      if (!verify(record, sealed)) return;
      processor_.multiply(done, ready);
      done = ready;
    }
    if (!sealed && !(wait_for_last_rows(record) && verify(record, true))) return;
    record.verdict = processor_.control(entry_);
  }

  TAU0_DEVICE void let_pass(FrameRecord& record) noexcept {
    if (wait_for_last_rows(record) && verify(record, true)) record.verdict = {Outcome::held_parked};
  }

  TAU0_DEVICE bool has_arrived(const Band& band) noexcept { return sequencer_.has_rows(band.sensor, band.rows); }

  TAU0_DEVICE bool wait_for(std::uint32_t sensor, std::uint32_t rows, FrameRecord& record) noexcept {
    for (std::uint32_t polls = 1; !sequencer_.has_rows(sensor, rows); ++polls) {
      if (polls > 1) processor_.idle();
      processor_.poll();
      if (polls % FrameProcessor::polls_per_check == 0) {
        if (is_shared()) offer(Memory::load_acquire(words().staged_version), record.frame + 1);
        stopping_ = processor_.must_stop();
        record.verdict = sequencer_.reason_to_give_up(processor_.now_ns());
        if (stopping_ || record.verdict.outcome != Outcome::sent) return false;
      }
    }
    return true;
  }

  /// Rows below the last window hold no slopes, but a frame counts only when it is whole.
  TAU0_DEVICE bool wait_for_last_rows(FrameRecord& record) noexcept {
    for (std::uint32_t sensor = 0; sensor < tracks_.size(); ++sensor) {
      if (!wait_for(sensor, tracks_[sensor].port.ring.rows(), record)) return false;
    }
    return true;
  }

  TAU0_DEVICE bool verify(FrameRecord& record, bool whole) noexcept {
    if (whole) sequencer_.read_times(record);
    record.verdict = sequencer_.check_lap();
    return record.verdict.outcome == Outcome::sent;
  }

  /// The command leaves first; what only observers need comes after it.
  TAU0_DEVICE void publish(const FrameRecord& record) noexcept {
    if (record.verdict.outcome == Outcome::sent) processor_.ring_bells();
    record.copy_to(settings_.commands.record(entry_));
    Memory::store_release(words().doorbell, entry_ + 1);
    processor_.deliver();
    record.verdict.outcome == Outcome::sent ? processor_.describe(entry_) : processor_.abandon();
    Memory::store_release(words().described, ++entry_);
    processor_.deliver();
    if (record.verdict.outcome == Outcome::sent && loop_parameters_.count_command() && loop_parameters_.has_history)
      processor_.update_history(HistoryUpdate::advance);
  }

  /// False while no frame may begin.
  TAU0_DEVICE bool heed_staged_parameters() noexcept {
    const std::uint64_t staged = Memory::load_acquire(words().staged_version);
    if (staged == version_) return true;
    if (words().loop_parameters[bank_of(staged)].is_scheduled) {
      offer(staged, has_numbers() ? sequencer_.frame() : no_frame_yet);
      if (Memory::load_acquire(words().agreed.version) != staged) return false;
      const std::uint64_t frame = Memory::load_acquire(words().agreed.frame);
      if (frame != no_frame_yet && frames_between(sequencer_.frame(), static_cast<std::uint32_t>(frame)) > 0)
        return true;
    }
    adopt(staged);
    return true;
  }

  TAU0_DEVICE void offer(std::uint64_t staged, std::uint64_t frame) noexcept {
    if (staged == version_ || staged == offered_) return;
    Memory::store_release(words().offered.frame, frame);
    Memory::store_release(words().offered.version, offered_ = staged);
  }

  [[nodiscard]] TAU0_DEVICE bool has_numbers() const noexcept { return entry_ > 0; }

  TAU0_DEVICE void adopt(std::uint64_t staged) noexcept {
    const LoopParameters before = loop_parameters_;
    loop_parameters_ = words().loop_parameters[bank_of(staged)];
    loop_parameters_.go_on_from(before);
    processor_.adopt(bank_of(staged), loop_parameters_);
    if (loop_parameters_.has_history) processor_.update_history(loop_parameters_.recall(before.has_history));
    version_ = staged;
    Memory::store_release(words().adopted_frame, has_numbers() ? sequencer_.frame() : no_frame_yet);
    Memory::store_release(words().adopted_version, staged);
  }

  TAU0_DEVICE bool has_free_entry() noexcept {
    if (entry_ - consumed_ >= command_slots) consumed_ = Memory::load_acquire(words().consumed);
    return entry_ - consumed_ < command_slots;
  }

  [[nodiscard]] TAU0_DEVICE CommandRingHeader& words() const noexcept { return settings_.commands.header(); }

  FrameProcessor& processor_;
  std::span<Track> tracks_;
  const LoopSettings& settings_;
  FrameSequencer<Memory> sequencer_;
  LoopParameters loop_parameters_;
  std::uint64_t entry_ = 0;
  std::uint64_t consumed_ = 0;
  std::uint64_t version_ = 0;
  std::uint64_t offered_ = 0;
  bool stopping_ = false;
};

}  // namespace tau0
