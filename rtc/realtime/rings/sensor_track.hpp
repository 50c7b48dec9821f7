// An engine's view of one WFS's frame ring. Real-time, on the CPU or the GPU. Frame numbers here are the loop's: the
// camera's minus its `frame_offset`.
#pragma once

#include <algorithm>
#include <cstdint>

#include "rtc/model/sensor_inputs.hpp"
#include "rtc/realtime/rings/frame_ring.hpp"

namespace tau0 {

/// A sensor as an engine is given it.
struct SensorPort {
  FrameRing ring;
  std::uint32_t frame_offset = 0;
  bool is_stamped = true;  ///< Whether the ring has the arrival times.
  std::int64_t period_ns = 0;
  std::int64_t max_skew_ns = 0;  ///< Between the first pixels of this sensor and another; 0 for any.
  std::uint32_t rate_divisor = 1;
  bool is_optional = false;

  [[nodiscard]] constexpr bool is_slow() const noexcept { return rate_divisor > 1; }
  /// A number with the slot that a frame of the loop reads. `sensor` is this one's index.
  [[nodiscard]] constexpr std::uint32_t number_for(std::uint32_t frame, const SensorInputs& inputs,
                                                   std::size_t sensor) const noexcept {
    return is_slow() ? inputs.slots[sensor] : frame + frame_offset;
  }
};

template <class Memory>
struct SensorTrack {
  static constexpr std::int32_t no_frame = -1;

  SensorPort port;
  std::uint16_t epoch = 0;
  bool in_step = false;               ///< Its numbers are the loop's. False at the start, and after a restart.
  bool was_in_step = false;           ///< It fell out of step by restarting, and may owe frames from before.
  std::uint32_t head = 0;             ///< The newest frame begun, as of the last `survey`.
  std::uint16_t head_count = 0;       ///< The low bits of how many its writer had begun by then.
  std::uint32_t resume = 0;           ///< While out of step: its first frame that the loop has not counted.
  std::uint32_t accounted = 0;        ///< How many of the frames that its writer has begun the loop has dealt with.
  std::uint32_t at_restart = 0;       ///< How many its writer had begun before this epoch.
  std::int32_t rows = no_frame;       ///< The most that was seen of the current frame.
  bool is_awaited = !port.is_slow();  ///< An optional sensor is not, from its silence until it has kept up again.
  std::uint32_t whole_frames = 0;     ///< In a row, while it is not awaited.
  // As of the last look for a majority.
  std::uint16_t counted = 0;  ///< Its `head_count`.
  bool was_left_out = false;
  // A slow sensor has only these. The three words are the Progress of a whole frame, or 0.
  std::uint32_t uses_left = 0;
  std::uint64_t newest = 0;
  std::uint64_t picked = 0;  ///< The newest, until that is too old.
  std::uint64_t used = 0;    ///< In the last command.

  /// Reads which frame the writer is on, and notices a restart. `frame` is the loop's.
  TAU0_DEVICE void survey(std::uint32_t frame) noexcept {
    const Progress latest = Progress::unpack(Memory::load_acquire(port.ring.header().head));
    head = latest.number - port.frame_offset;
    head_count = latest.rows;
    if (latest.epoch == epoch) {
      // Frames that came after the loop had given them up are no backlog, so that is at most the numbers still due.
      const std::int32_t due = std::max(frames_between(frame, head) + 1, 0);
      const std::int32_t excess = static_cast<std::int16_t>(latest.rows - accounted) - due;
      if (in_step && (due == 0 || excess > 0)) accounted += static_cast<std::uint32_t>(excess);
      return;
    }
    const std::uint64_t origin = Memory::load_acquire(port.ring.header().origin);
    epoch = latest.epoch;
    was_in_step = in_step;
    in_step = false;
    resume = static_cast<std::uint32_t>(origin >> 32) - port.frame_offset;
    at_restart = static_cast<std::uint32_t>(origin);
  }

  /// How many rows of a frame the ring holds now, or `no_frame`.
  [[nodiscard]] TAU0_DEVICE std::int32_t rows_of(std::uint32_t frame) const noexcept {
    if (!in_step) return no_frame;
    const Progress progress = Progress::unpack(Memory::load_acquire(slot(frame).progress));
    return progress.number == frame + port.frame_offset && progress.epoch == epoch ? progress.rows : no_frame;
  }

  /// 0 if the ring does not have that frame. One that is just being begun may still have an older frame's stamp.
  [[nodiscard]] TAU0_DEVICE std::int64_t start_of(std::uint32_t frame) const noexcept {
    const auto start_ns = static_cast<std::int64_t>(Memory::load_acquire(slot(frame).first_pixel_ns));
    return rows_of(frame) == no_frame ? 0 : start_ns;
  }

  TAU0_DEVICE void refresh(std::uint32_t frame) noexcept {
    const std::int32_t now = rows_of(frame);
    if (now > rows) rows = now;
  }

  /// How many frames its writer has begun that the loop has not dealt with.
  [[nodiscard]] TAU0_DEVICE std::int32_t backlog() const noexcept {
    return frames_between(accounted, static_cast<std::uint32_t>(Memory::load_acquire(port.ring.header().begun)));
  }

  /// The same, up to `head`: the writer may have begun more since the `survey`.
  [[nodiscard]] TAU0_DEVICE std::int32_t backlog_at_head() const noexcept {
    const std::int32_t now = backlog();
    return now - static_cast<std::int16_t>(accounted + static_cast<std::uint32_t>(now) - head_count);
  }

  /// Whether its source lost data at or after this frame because the controller did not keep up.
  [[nodiscard]] TAU0_DEVICE bool overran(std::uint32_t frame) const noexcept {
    const Progress mark = Progress::unpack(Memory::load_acquire(port.ring.header().overrun));
    const std::uint32_t through = mark.number - port.frame_offset;
    // The bound from above stops a mark from coming round again, weeks later.
    return in_step && mark.epoch == epoch && frames_between(frame, through) >= 0 &&
           frames_between(through, head + frame_slots) >= 0;
  }

  [[nodiscard]] TAU0_DEVICE FrameSlot& slot(std::uint32_t frame) const noexcept {
    return port.ring.slot(frame + port.frame_offset);
  }
  [[nodiscard]] TAU0_DEVICE std::int32_t height() const noexcept { return static_cast<std::int32_t>(port.ring.rows()); }
  [[nodiscard]] TAU0_DEVICE bool has_uncounted_frames() const noexcept {
    return !in_step && epoch != 0 && frames_between(resume, head) >= 0;
  }
};

}  // namespace tau0
