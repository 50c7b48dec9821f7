// The frame ring: the one contract between every source and every engine. Real-time: one writer fills slots in place
// and never waits; the reader checks after reading that it was not lapped. docs/formats.md gives the protocol.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "rtc/base/device_code.hpp"
#include "rtc/base/frame_number.hpp"

namespace tau0 {

/// A power of two, so that `number % frame_slots` stays in step when the frame number wraps.
constexpr std::uint32_t frame_slots = 8;
constexpr std::uint32_t max_frame_rows = 65535;

/// Which frame a writer is on and how much of it is whole, in one word so that one store publishes both.
struct Progress {
  std::uint32_t number = 0;
  std::uint16_t epoch = 0;  ///< Changes when the camera restarts; 0 before the first frame.
  std::uint16_t rows = 0;

  static constexpr Progress unpack(std::uint64_t word) noexcept {
    return {static_cast<std::uint32_t>(word >> 32), static_cast<std::uint16_t>(word >> 16),
            static_cast<std::uint16_t>(word)};
  }
  [[nodiscard]] constexpr std::uint64_t pack() const noexcept {
    return std::uint64_t{number} << 32 | std::uint64_t{epoch} << 16 | rows;
  }
};

struct alignas(cache_line_bytes) FrameSlot {
  std::uint64_t progress;
  std::uint64_t first_pixel_ns;
  std::uint64_t last_pixel_ns;
};

struct alignas(cache_line_bytes) FrameRingHeader {
  std::uint64_t head;      ///< A Progress for the newest frame begun, with the low bits of `begun` in place of rows.
  std::uint64_t begun;     ///< Frames begun so far. It tells frames that were skipped from those that never came.
  std::uint64_t origin;    ///< The epoch's first frame number (high half), and `begun` before it (low half).
  std::uint64_t overrun;   ///< A Progress without rows: up to here, loss is the controller's fault (socket overflow).
  std::uint64_t ignored;   ///< Offers of an older or a lone far-off frame number.
  std::uint64_t restarts;  ///< Epochs after the first.
  std::array<FrameSlot, frame_slots> slots;
};

/// Where a ring's memory lies. The CPU must not touch what lies on the GPU, or with another rank.
enum class RingLocation : std::uint8_t { host, gpu, pixels_on_gpu, other_rank };

/// A view of a ring: its header, then the pixels of each slot. A spare cache line lies before each slot's pixels, so
/// that a vector load may start a little before the first one.
class FrameRing {
 public:
  static constexpr std::size_t bytes_for(std::size_t frame_bytes) noexcept {
    return sizeof(FrameRingHeader) + frame_slots * stride_for(frame_bytes);
  }

  constexpr FrameRing() = default;
  /// `memory` holds `bytes_for(frame_bytes)` bytes, which start as zeros.
  constexpr FrameRing(std::byte* memory, std::size_t frame_bytes, std::uint32_t rows) noexcept
      : header_(memory), memory_(memory), frame_bytes_(frame_bytes), rows_(rows) {}

  /// The same shape elsewhere. If the header lies apart, its place in `memory` is not used.
  [[nodiscard]] constexpr FrameRing at(std::byte* header, std::byte* memory, RingLocation location) const noexcept {
    FrameRing moved = *this;
    moved.header_ = header;
    moved.memory_ = memory;
    moved.location_ = location;
    return moved;
  }

  [[nodiscard]] constexpr RingLocation location() const noexcept { return location_; }
  [[nodiscard]] constexpr std::span<std::byte> header_memory() const noexcept {
    return {header_, sizeof(FrameRingHeader)};
  }
  [[nodiscard]] constexpr std::span<std::byte> memory() const noexcept { return {memory_, bytes_for(frame_bytes_)}; }
  [[nodiscard]] constexpr std::size_t frame_bytes() const noexcept { return frame_bytes_; }
  [[nodiscard]] constexpr std::uint32_t rows() const noexcept { return rows_; }
  [[nodiscard]] TAU0_DEVICE FrameRingHeader& header() const noexcept {
    return *reinterpret_cast<FrameRingHeader*>(header_);
  }
  [[nodiscard]] TAU0_DEVICE FrameSlot& slot(std::uint32_t number) const noexcept {
    return header().slots[number % frame_slots];
  }
  [[nodiscard]] constexpr std::byte* pixels(std::uint32_t number) const noexcept {
    return memory_ + sizeof(FrameRingHeader) + number % frame_slots * stride_for(frame_bytes_) + cache_line_bytes;
  }

 private:
  static constexpr std::size_t stride_for(std::size_t frame_bytes) noexcept {
    return cache_line_bytes + round_up(frame_bytes, cache_line_bytes);
  }

  std::byte* header_ = nullptr;
  std::byte* memory_ = nullptr;
  std::size_t frame_bytes_ = 0;
  std::uint32_t rows_ = 0;
  RingLocation location_ = RingLocation::host;
};

}  // namespace tau0
