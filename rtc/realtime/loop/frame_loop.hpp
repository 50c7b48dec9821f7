// The loop that every engine runs, on one CPU thread or one GPU thread. It waits, decides and publishes; the stages are
// run by the engine's frame processor. Real-time.
#pragma once

#include <cstdint>
#include <span>

#include "rtc/model/packed/layout.hpp"
#include "rtc/realtime/loop/command_publisher.hpp"
#include "rtc/realtime/loop/frame_sequencer.hpp"
#include "rtc/realtime/loop/input_picker.hpp"

namespace tau0 {

struct LoopSettings {
  CommandRing commands;
  std::span<const Band> bands;
  std::int64_t frame_timeout_ns = 0;
  std::uint64_t frame_limit = UINT64_MAX;
};

/// A FrameProcessor provides:
///   Memory, polls_per_check       how shared words are read, and how often a wait looks at more than its one word
///   may_pick_inputs, inputs()     whether it can have slow and optional sensors, and its place for what they give
///   now_ns(), must_stop()         the clock, and whether to end
///   staged_version()              that word of the command ring. It and `must_stop` may be some microseconds old
///   poll(), idle(), deliver()     let the sources run, pass the time, let the sinks run
///   adopt(bank, parameters)       switch parameters; the other banks are untouched from then on
///   begin(frame_parameters)       a frame is about to be worked on
///   measure(frame, first, end)    calibrate and measure these bands; returns when their pixels have been read
///   multiply(first, end)          reconstruct: add these bands' share of R·s
///   control(entry)                filter, project and limit, into the ring; keeps the new state only if it says `sent`
///   ring_doorbells()              tell the devices that the engine serves itself of the command that was just kept
///   write_slopes(entry)           end a frame that was sent: its slopes and coefficients go into the command ring
///   abandon()                     end any other frame
///   update_history(update)        between frames, all of the control law that does not need the coming frame
template <class FrameProcessor>
class FrameLoop {
 public:
  using Memory = typename FrameProcessor::Memory;
  using Track = SensorTrack<Memory>;

  TAU0_DEVICE FrameLoop(FrameProcessor& processor, std::span<Track> tracks, const LoopSettings& settings) noexcept
      : processor_(processor),
        tracks_(tracks),
        settings_(settings),
        sequencer_(tracks, settings.frame_timeout_ns),
        publisher_(settings.commands),
        picks_inputs_(picker().is_needed()) {}

  TAU0_DEVICE void run() noexcept {
    for (std::uint64_t left = settings_.frame_limit; left > 0 && !processor_.must_stop();) {
      const bool may_begin = adopt_staged_parameters();
      processor_.poll();
      const std::int64_t begun_ns = processor_.now_ns();
      const NextFrames next = may_begin && has_free_entry() ? next_frames(begun_ns) : NextFrames{};
      if (next.count == 0) {
        processor_.idle();
        continue;
      }
      const auto count = static_cast<std::uint32_t>(std::min<std::uint64_t>(next.count, left));
      FrameRecord record{.frame = sequencer_.frame(), .count = count, .verdict = next.verdict};
      publisher_.stamp(record);
      if (picks_inputs()) pick_inputs(record);
      if (!is_dropped(next.verdict.outcome))
        publisher_.parameters().mode == LoopMode::parked ? hold_parked(record) : work_on(record);
      // After a hang the supervisor may have the mirrors, and a doorbell must not ring an old command in between.
      if (stopping_ || (processor_.now_ns() - begun_ns > suspect_frame_ns && processor_.must_stop())) break;
      publish(record);
      sequencer_.finish(count);
      if (picks_inputs()) picker().finish(record);
      left -= count;
    }
    publisher_.end();
  }

 private:
  static constexpr std::int64_t suspect_frame_ns = 1'000'000'000;

  /// Whether this is one rank's loop among several.
  [[nodiscard]] TAU0_DEVICE bool is_shared() const noexcept {
    return publisher_.parameters().mode == LoopMode::reconstruct;
  }

  [[nodiscard]] TAU0_DEVICE InputPicker<Memory> picker() const noexcept { return InputPicker<Memory>(tracks_); }
  [[nodiscard]] TAU0_DEVICE bool picks_inputs() const noexcept {
    return FrameProcessor::may_pick_inputs && picks_inputs_;
  }

  TAU0_DEVICE void pick_inputs(const FrameRecord& record) noexcept {
    SensorInputs& inputs = processor_.inputs();
    picker().pick(inputs);
    for (std::size_t w = 0; w * 16 < tracks_.size(); ++w)
      inputs.cuts.words[w] = Memory::load_acquire(words().sensor_cuts.words[w]);
    inputs.has_past = record.closed_frames > 0;
  }

  TAU0_DEVICE NextFrames next_frames(std::int64_t now_ns) noexcept {
    const NextFrames next = sequencer_.next(now_ns);
    if (!is_shared() || next.count == 0 || is_dropped(next.verdict.outcome)) return next;
    return (sequencer_.frame() & Memory::load_acquire(words().stride_mask)) == 0 ? next : sequencer_.skipped(1);
  }

  TAU0_DEVICE void work_on(FrameRecord& record) noexcept {
    const auto band_count = static_cast<std::uint32_t>(settings_.bands.size());
    processor_.begin(publisher_.parameters().for_frame(record));
    bool is_read = false;  // The whole frame has been read, so the camera may now overwrite it.
    for (std::uint32_t done = 0; done < band_count;) {
      if (!wait_for(settings_.bands[done].sensor, settings_.bands[done].rows, record)) return;
      // Every band that is there is measured before any is multiplied, or a slow machine would always be lapped.
      std::uint32_t ready = done + 1;
      while (ready < band_count && has_arrived(settings_.bands[ready])) ++ready;
      processor_.measure(record.frame, done, ready);
      is_read = ready == band_count && sequencer_.seen_whole();
      if (!verify(record, is_read)) return;
      processor_.multiply(done, ready);
      done = ready;
    }
    if (!is_read && !(wait_for_last_rows(record) && verify(record, true))) return;
    record.verdict = processor_.control(publisher_.entry());
  }

  TAU0_DEVICE void hold_parked(FrameRecord& record) noexcept {
    if (wait_for_last_rows(record) && verify(record, true)) record.verdict = {Outcome::held_parked};
  }

  TAU0_DEVICE bool has_arrived(const Band& band) noexcept { return sequencer_.has_rows(band.sensor, band.rows); }

  TAU0_DEVICE bool wait_for(std::uint32_t sensor, std::uint32_t rows, FrameRecord& record) noexcept {
    for (std::uint32_t polls = 1; !sequencer_.has_rows(sensor, rows); ++polls) {
      if (polls > 1) processor_.idle();
      processor_.poll();
      if (polls % FrameProcessor::polls_per_check == 0) {
        if (is_shared()) offer(processor_.staged_version(), record.frame + 1);
        stopping_ = processor_.must_stop();
        const bool is_all_sent =
            picks_inputs() && Memory::load_acquire(words().all_sent) == record.frame + std::uint64_t{1};
        record.verdict = sequencer_.reason_to_give_up(processor_.now_ns(), is_all_sent);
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
    if (whole) sequencer_.read_times(record, [this] { processor_.poll(); });
    record.verdict = sequencer_.check_lap();
    if (picks_inputs() && whole && record.verdict.outcome == Outcome::sent) record.verdict = picker().check();
    return record.verdict.outcome == Outcome::sent;
  }

  TAU0_DEVICE void publish(const FrameRecord& record) noexcept {
    const bool is_sent = record.verdict.outcome == Outcome::sent;
    if (is_sent) processor_.ring_doorbells();
    publisher_.publish_command(record);
    processor_.deliver();
    is_sent ? processor_.write_slopes(publisher_.entry()) : processor_.abandon();
    if (picks_inputs()) processor_.inputs().copy_to(words().inputs[publisher_.entry() % command_slots]);
    publisher_.publish_slopes();
    processor_.deliver();
    publisher_.advance(processor_, record);
  }

  /// False while no frame may begin.
  TAU0_DEVICE bool adopt_staged_parameters() noexcept {
    const std::uint64_t staged = processor_.staged_version();
    if (staged == publisher_.version()) return true;
    if (words().loop_parameters[bank_of(staged)].is_scheduled) {
      offer(staged, first_frame_not_begun());
      if (Memory::load_acquire(words().agreed.version) != staged) return false;
      const std::uint64_t frame = Memory::load_acquire(words().agreed.frame);
      if (frame != no_frame_yet && frames_between(sequencer_.frame(), static_cast<std::uint32_t>(frame)) > 0)
        return true;
    }
    publisher_.adopt(processor_, staged, first_frame_not_begun());
    return true;
  }

  TAU0_DEVICE void offer(std::uint64_t staged, std::uint64_t frame) noexcept {
    if (staged == publisher_.version() || staged == offered_) return;
    Memory::store_release(words().offered.frame, frame);
    Memory::store_release(words().offered.version, offered_ = staged);
  }

  [[nodiscard]] TAU0_DEVICE std::uint64_t first_frame_not_begun() const noexcept {
    return publisher_.entry() > 0 ? sequencer_.frame() : no_frame_yet;
  }

  TAU0_DEVICE bool has_free_entry() noexcept {
    if (publisher_.entry() - consumed_ >= command_slots) consumed_ = Memory::load_acquire(words().consumed);
    return publisher_.entry() - consumed_ < command_slots;
  }

  [[nodiscard]] TAU0_DEVICE CommandRingHeader& words() const noexcept { return publisher_.words(); }

  FrameProcessor& processor_;
  std::span<Track> tracks_;
  const LoopSettings& settings_;
  FrameSequencer<Memory> sequencer_;
  CommandPublisher<Memory> publisher_;
  std::uint64_t consumed_ = 0;
  std::uint64_t offered_ = 0;
  bool picks_inputs_;
  bool stopping_ = false;
};

}  // namespace tau0
