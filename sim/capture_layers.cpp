#include "sim/capture_layers.hpp"

#include <algorithm>

#include "rtc/base/big_endian.hpp"

namespace tau0::sim {
namespace {

using Bytes = std::span<const std::byte>;
using Kind = ParsedPacket::Kind;

constexpr std::uint8_t udp_protocol = 17;
constexpr std::uint8_t ipv6_fragment = 44;
constexpr std::size_t udp_header_bytes = 8;

Bytes after(Bytes bytes, std::size_t count) noexcept {
  return bytes.subspan(std::min(count, bytes.size()));
}

/// The IP packet behind a header that has an EtherType, and behind any VLAN tags; or nothing.
Bytes behind_ether_type(Bytes packet, std::size_t type_at, std::size_t header_bytes) noexcept {
  while (packet.size() >= header_bytes) {
    const auto type = get_big_endian<std::uint16_t>(packet, type_at);
    packet = after(packet, header_bytes);
    if (type == 0x0800 || type == 0x86dd) return packet;
    if (type != 0x8100 && type != 0x88a8) break;
    type_at = 2;
    header_bytes = 4;
  }
  return {};
}

Bytes ip_packet_in(LinkLayer layer, Bytes packet) noexcept {
  switch (layer) {
    case LinkLayer::ethernet: return behind_ether_type(packet, 12, 14);
    case LinkLayer::cooked: return behind_ether_type(packet, 14, 16);
    case LinkLayer::cooked_v2: return behind_ether_type(packet, 0, 20);
    case LinkLayer::loopback: return after(packet, 4);
    case LinkLayer::raw_ip: break;
  }
  return packet;
}

ParsedPacket datagram_in(Bytes udp, Bytes host) noexcept {
  if (udp.size() < udp_header_bytes) return {Kind::cut_short};
  const std::size_t length = get_big_endian<std::uint16_t>(udp, 4);
  if (length < udp_header_bytes) return {};
  if (length > udp.size()) return {Kind::cut_short};
  ParsedPacket found{
      Kind::datagram, {get_big_endian<std::uint16_t>(udp, 2)}, after(udp.first(length), udp_header_bytes)};
  std::ranges::copy(host, found.destination.host.begin());
  return found;
}

}  // namespace

ParsedPacket unwrap(LinkLayer layer, Bytes packet) noexcept {
  const Bytes ip = ip_packet_in(layer, packet);
  if (ip.size() < 20) return {};
  const auto first = get_big_endian<std::uint8_t>(ip, 0);
  if (first >> 4 == 4 && get_big_endian<std::uint8_t>(ip, 9) == udp_protocol) {
    if ((get_big_endian<std::uint16_t>(ip, 6) & 0x3fffU) != 0) return {Kind::fragment};
    return datagram_in(after(ip, std::size_t{4} * (first & 0xfU)), ip.subspan(16, 4));
  }
  if (first >> 4 != 6 || ip.size() < 40) return {};
  const auto next_header = get_big_endian<std::uint8_t>(ip, 6);
  if (next_header == ipv6_fragment) return {Kind::fragment};
  return next_header == udp_protocol ? datagram_in(after(ip, 40), ip.subspan(24, 16)) : ParsedPacket{};
}

}  // namespace tau0::sim
