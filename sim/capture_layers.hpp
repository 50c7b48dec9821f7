// Finds the UDP datagram in a captured packet, under its link and IP headers.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <tuple>

namespace tau0::sim {

enum class LinkLayer { ethernet, cooked, cooked_v2, loopback, raw_ip };

struct Destination {
  std::uint16_t port = 0;
  std::array<std::byte, 16> host{};

  bool operator<(const Destination& other) const noexcept {
    return std::tie(port, host) < std::tie(other.port, other.host);
  }
};

struct ParsedPacket {
  enum class Kind { datagram, other, cut_short, fragment };

  Kind kind = Kind::other;
  Destination destination;
  std::span<const std::byte> payload;
};

ParsedPacket unwrap(LinkLayer layer, std::span<const std::byte> packet) noexcept;

}  // namespace tau0::sim
