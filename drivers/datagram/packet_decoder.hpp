// What a wire format must decode from a datagram, so that one receiver serves all formats. Real-time.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace tau0::net {

/// Why a packet is not used.
enum class Fault : std::uint8_t {
  none,
  truncated,
  version,
  length,
  topic,
  sender,
  status,
  frame_size,
  inconsistent,
  duplicate,
  stale
};
constexpr std::array<std::string_view, 11> fault_names{
    "packets",      "too_short",        "wrong_version", "wrong_length", "wrong_topic",     "wrong_sender",
    "camera_error", "wrong_frame_size", "inconsistent",  "duplicate",    "stale_or_far_off"};

/// Whether the packet fits no frame of this sensor, so that its frame number means nothing.
constexpr bool is_malformed(Fault fault) noexcept {
  return fault != Fault::none && fault <= Fault::frame_size;
}

/// A packet's share of a frame.
struct DecodedPacket {
  enum class Kind : std::uint8_t { payload, leader, trailer };

  Kind kind = Kind::payload;
  std::uint32_t frame = 0;
  std::size_t index = 0;   ///< From 0.
  std::size_t stride = 0;  ///< The size of all of the frame's payloads but the last.
  std::span<const std::byte> payload;
  std::uint64_t origin = 0;  ///< Who sent it, as far as its header says.
  std::uint64_t detail = 0;  ///< For `explain`, if the packet is refused; at most 56 bits.
};

class PacketDecoder {
 public:
  virtual ~PacketDecoder() = default;

  /// Real-time: when a datagram came. It is called at least once before `decode`, and does not read a payload either.
  virtual void arrive(std::span<const std::byte> /*datagram*/, std::int64_t /*time_ns*/) noexcept {}
  /// Real-time. It does not read a payload, which may have been received elsewhere.
  virtual Fault decode(std::span<const std::byte> datagram, DecodedPacket& piece) const noexcept = 0;
  /// Real-time: what became of a packet.
  virtual void note(const DecodedPacket& /*piece*/, Fault /*fault*/) noexcept {}
  /// Whether a frame has a leader and a trailer around its payloads.
  [[nodiscard]] virtual bool is_framed() const noexcept { return false; }
  /// Whether the payloads are of 16-bit pixels with the high byte first.
  [[nodiscard]] virtual bool is_big_endian() const noexcept { return false; }
  /// For any thread: what is wrong with a camera that keeps making this fault, and the cure; or nothing.
  [[nodiscard]] virtual std::string explain(Fault fault, std::uint64_t detail) const = 0;
};

}  // namespace tau0::net
