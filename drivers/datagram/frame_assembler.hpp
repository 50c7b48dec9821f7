// Turns one camera's datagrams into frames in a ring, and counts what it refuses and what never came. It has no socket,
// so a capture or a fuzzer can feed it too. Real-time, unless a method says otherwise.
#pragma once

#include <atomic>
#include <memory>
#include <optional>

#include "drivers/datagram/reassembler.hpp"
#include "rtc/realtime/rings/frame_writer.hpp"

namespace tau0::net {

/// What the kernel says of a packet.
struct PacketInfo {
  std::int64_t time_ns = 0;
  std::uint32_t drops = 0;  ///< Packets that the socket had lost for want of room when this one came.
};

/// Where the next packets' payloads belong if they come in order: one after the other in `room`.
struct ExpectedPlacement {
  std::size_t header_bytes = 0;
  std::size_t stride = 0;
  std::span<std::byte> room;  ///< It lies in the current frame, behind all that an engine may read.
};

struct TakenPacket {
  std::uint32_t frame = 0;
  Fault fault = Fault::none;
  bool is_payload = false;
};

class FrameAssembler {
 public:
  FrameAssembler(FrameRing ring, double rate_hz, std::unique_ptr<PacketDecoder> decoder);

  Fault take(std::span<const std::byte> datagram, const PacketInfo& info) noexcept;
  [[nodiscard]] ExpectedPlacement expected_placement() const noexcept;
  /// For a datagram whose bytes after the expected header went to `place`, and are missing from `datagram`. Returns
  /// false, and does nothing, unless that was the right place.
  bool take_in_place(std::span<const std::byte> datagram, std::size_t header_bytes, std::span<const std::byte> place,
                     const PacketInfo& info) noexcept;
  void refuse(Fault fault) noexcept { ++counts_[static_cast<std::size_t>(fault)]; }
  [[nodiscard]] const TakenPacket& last_taken() const noexcept { return last_taken_; }

  /// Only looks. Nothing for a datagram that fits no frame of this sensor.
  [[nodiscard]] std::optional<std::uint32_t> frame_of(std::span<const std::byte> datagram) const noexcept;
  /// For a frame that was refused before it got here, so that `has_ignored` knows of it.
  void note_ignored(std::uint32_t number) noexcept { last_ignored_.store(number, std::memory_order_release); }
  /// Such frames turn out to have been the camera's. Their numbers count towards the run that proves a restart.
  void pass_over(std::span<const std::uint32_t> numbers, std::int64_t time_ns) noexcept;

  /// Overflow is told with the next packet, but a camera that has ended, or waits for its command, sends none. This
  /// blames the controller for the current frame, and with `whole_frames_too` for those behind it.
  void note_overflow(std::uint32_t drops, bool whole_frames_too, std::int64_t now_ns) noexcept;

  [[nodiscard]] const FrameWriter& writer() const noexcept { return writer_; }
  [[nodiscard]] std::size_t whole_bytes() const noexcept { return reassembler_.whole_bytes(); }
  [[nodiscard]] bool is_whole() const noexcept { return reassembler_.is_whole(); }
  /// Of a whole frame, with its leader and trailer; 0 until a payload has come.
  [[nodiscard]] std::size_t packets_per_frame() const noexcept;
  /// How many packets are due from here, other than payloads of the current frame, up to the one that begins the next.
  [[nodiscard]] std::size_t packets_to_next_frame() const noexcept;
  [[nodiscard]] const std::array<std::uint64_t, fault_names.size()>& counts() const noexcept { return counts_; }
  /// Packets that had not come when their frame was left. The first frame, which may have been joined half way, does
  /// not count.
  [[nodiscard]] std::uint64_t missing_packets(bool with_frame_in_hand) const noexcept;

  /// For any thread: whether the writer refused this frame number last.
  [[nodiscard]] bool has_ignored(std::uint32_t number) const noexcept { return last_ignored_ == number; }
  /// Not real-time, and for any thread: what is wrong with a camera whose frames keep being refused; or nothing.
  [[nodiscard]] std::string diagnosis() const;

 private:
  struct Unconfirmed {
    std::vector<std::byte> datagram;  ///< Empty if there is none.
    std::uint32_t frame = 0;
    PacketInfo info;
  };

  Fault decode(std::span<const std::byte> datagram, DecodedPacket& piece) const noexcept;
  Fault take_confirmed(std::span<const std::byte> datagram, const PacketInfo& info) noexcept;
  Fault admit(const DecodedPacket& piece, const PacketInfo& info) noexcept;
  Fault conclude(const DecodedPacket& piece, Fault fault) noexcept;
  bool begin_frame(std::uint32_t number, std::int64_t time_ns) noexcept;
  void leave_frame(const Progress& left) noexcept;

  std::unique_ptr<PacketDecoder> decoder_;
  std::size_t frame_bytes_;
  FrameWriter writer_;
  Reassembler reassembler_;
  Unconfirmed unconfirmed_;
  TakenPacket last_taken_;
  std::size_t header_bytes_ = 0;
  std::array<bool, 3> has_kind_{};  ///< Whether the current frame has its leader, and its trailer.
  std::size_t received_ = 0;        ///< Its packets.
  bool was_joined_ = true;          ///< It is the first.
  std::uint32_t drops_ = 0;
  std::uint64_t missing_ = 0;
  std::array<std::uint64_t, fault_names.size()> counts_{};
  std::uint32_t mismatches_ = 0;  ///< Since the last whole frame.
  std::atomic<std::uint64_t> diagnosis_{0};
  std::atomic<std::uint64_t> last_ignored_{UINT64_MAX};
};

}  // namespace tau0::net
