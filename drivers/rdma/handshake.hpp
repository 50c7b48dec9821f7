// What the two ends of rdma:// tell each other when they connect, in the connection manager's private data; and the
// immediate data by which a camera tells of a frame's progress.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "rtc/model/stream_shape.hpp"

namespace tau0::rdma {

constexpr std::uint16_t protocol_version = 1;

/// Exposed memory, as a writer names it.
struct Region {
  std::uint64_t address = 0;
  std::uint32_t key = 0;

  bool operator==(const Region&) const = default;
};

/// What a listener gives the writer that it accepts: a ring's or a mailbox's header, and all that follows that.
struct Grant {
  Region header;
  Region body;
  bool host_publishes = false;  ///< The writer sends a Mark for each band, in place of its progress word.

  bool operator==(const Grant&) const = default;
};

struct Message {
  enum class Kind : std::uint16_t { hello = 1, welcome, wrong_version, wrong_shape, busy };

  Kind kind = Kind::hello;
  StreamShape shape;  ///< The sender's own.
  Grant grant;        ///< Only in a welcome.
  std::uint16_t version = protocol_version;

  bool operator==(const Message&) const = default;
};

std::vector<std::byte> encode(const Message& message);
/// The bytes may be padded. Nothing if they are not tau0's; and of another version's, only that version.
std::optional<Message> decode(std::span<const std::byte> bytes) noexcept;

/// A frame has begun (`rows` is 0), or so many of its rows have been written.
struct Mark {
  std::uint16_t number = 0;  ///< The low half.
  std::uint16_t rows = 0;

  [[nodiscard]] constexpr std::uint32_t pack() const noexcept { return std::uint32_t{number} << 16 | rows; }
  static constexpr Mark unpack(std::uint32_t word) noexcept {
    return {static_cast<std::uint16_t>(word >> 16), static_cast<std::uint16_t>(word)};
  }
};

}  // namespace tau0::rdma
