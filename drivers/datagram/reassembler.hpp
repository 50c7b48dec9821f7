// Puts the payloads of one frame or command in place, in any order, and knows how much is whole from the start.
// Real-time, once it is made.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "drivers/datagram/packet_decoder.hpp"

namespace tau0::net {

class Reassembler {
 public:
  /// With `swaps_bytes`, the two bytes of each 16-bit word change places as it becomes whole from the start.
  explicit Reassembler(std::size_t message_bytes, bool swaps_bytes = false);

  /// Whether the piece lies within a message, whatever its decoder may have overlooked.
  [[nodiscard]] bool fits(const DecodedPacket& piece) const noexcept;
  void begin(std::span<std::byte> message) noexcept;
  /// The piece must fit. Its payload may be in its place already.
  Fault add(const DecodedPacket& piece) noexcept;

  [[nodiscard]] std::size_t whole_bytes() const noexcept;
  [[nodiscard]] bool is_whole() const noexcept { return whole_bytes() == message_bytes_; }
  /// This message's, or the one's before while no payload has come; 0 if none ever has.
  [[nodiscard]] std::size_t stride() const noexcept { return stride_; }
  /// One past the highest index that has come.
  [[nodiscard]] std::size_t reach() const noexcept { return reach_; }
  /// All that lies behind that payload. Nothing there is of use yet, so anything may be written to it.
  [[nodiscard]] std::span<std::byte> untouched() const noexcept;

 private:
  [[nodiscard]] bool has(std::size_t index) const noexcept { return (seen_[index / 64] >> index % 64 & 1U) != 0; }
  [[nodiscard]] bool repeats(const DecodedPacket& piece) const noexcept;

  std::size_t message_bytes_;
  bool swaps_bytes_;
  std::size_t swapped_bytes_ = 0;
  std::vector<std::uint64_t> seen_;
  std::span<std::byte> message_;
  std::size_t stride_ = 0;
  std::uint64_t origin_ = 0;
  std::size_t in_order_ = 0;  ///< Payloads before the first gap.
  std::size_t reach_ = 0;
  bool is_corrupt_ = false;
};

}  // namespace tau0::net
