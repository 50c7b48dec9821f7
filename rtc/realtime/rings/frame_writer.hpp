// The writing side of a frame ring, shared by every source. It vets frame numbers, so that an engine sees only rising
// numbers and marked restarts. Real-time safe.
#pragma once

#include <cstdint>
#include <span>

#include "rtc/realtime/rings/frame_ring.hpp"

namespace tau0 {

class FrameWriter {
 public:
  /// A new writer of a used ring counts as a camera restart.
  FrameWriter(FrameRing ring, double rate_hz) noexcept : ring_(ring), rate_hz_(rate_hz) {}

  /// Starts a frame and gives up the one before. Returns false, and changes no slot, if the number is ignored.
  [[nodiscard]] bool begin(std::uint32_t number, std::int64_t arrival_ns) noexcept;
  /// Where the current frame's pixels go.
  [[nodiscard]] std::span<std::byte> pixels() const noexcept {
    return {ring_.pixels(current_.number), ring_.frame_bytes()};
  }
  /// Tells the engine how many of the current frame's bytes, counted from its start, are in place.
  void publish(std::size_t bytes, std::int64_t arrival_ns) noexcept;
  /// Blames the controller for whatever is missing up to and including this frame.
  void mark_overrun(std::uint32_t number) noexcept;

  /// Moves on to a frame of which nothing came, because the controller lost it and those before it.
  void begin_lost(std::uint32_t number, std::int64_t now_ns) noexcept;

  [[nodiscard]] const Progress& current() const noexcept { return current_; }
  [[nodiscard]] bool is_on(std::uint32_t number) const noexcept {
    return current_.epoch != 0 && current_.number == number;
  }

 private:
  enum class Admission { ignore, follow, restart };
  Admission admit(std::uint32_t number, std::int64_t arrival_ns) noexcept;
  [[nodiscard]] bool is_outage(std::uint32_t number, std::int64_t arrival_ns) const noexcept;
  void claim(std::uint32_t number, std::int64_t arrival_ns) noexcept;
  void start_epoch(std::uint32_t first_number) noexcept;

  FrameRing ring_;
  double rate_hz_;
  Progress current_;
  std::int64_t begun_ns_ = 0;
  // The run of consistent far-off numbers, if one is going on.
  std::uint32_t far_first_ = 0;
  std::uint32_t far_last_ = 0;
  unsigned far_count_ = 0;
};

}  // namespace tau0
