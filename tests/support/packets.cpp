#include "tests/support/packets.hpp"

#include <algorithm>

#include "rtc/base/device_code.hpp"
#include "tests/support/scratch.hpp"

namespace tau0::testing {
namespace {

using Words = std::vector<std::uint32_t>;

Datagram link_header(const CaptureStyle& style) {
  const std::size_t ether_type = style.is_ipv6 ? 0x86dd : 0x0800;
  if (style.link_type == 0 || style.link_type == 101) return Datagram(style.link_type == 0 ? 4 : 0);
  Datagram header(style.link_type == 1 ? 14 : 16);
  if (style.link_type == 276) header.resize(20);
  put(header, style.link_type == 276 ? 0 : header.size() - 2, 2, style.has_vlan ? 0x8100 : ether_type);
  if (style.has_vlan) {
    header.resize(header.size() + 4);
    put(header, header.size() - 2, 2, ether_type);
  }
  return header;
}

std::string on_the_wire(const CapturedPacket& packet, const CaptureStyle& style) {
  const std::size_t ip_bytes = style.is_ipv6 ? 40 : 20;
  Datagram headers(ip_bytes + 8);
  put(headers, 0, 1, style.is_ipv6 ? 0x60 : 0x45);
  put(headers, style.is_ipv6 ? 4 : 2, 2, (style.is_ipv6 ? 8 : 28) + packet.payload.size());
  put(headers, style.is_ipv6 ? 6 : 9, 1, 17);
  put(headers, ip_bytes + 2, 2, packet.port);
  put(headers, ip_bytes + 4, 2, 8 + packet.payload.size());
  return bytes_of(link_header(style)) + bytes_of(headers) + bytes_of(packet.payload) + "pad";
}

std::string pcapng_block(std::uint32_t type, std::string body) {
  body.resize(round_up<std::size_t>(body.size(), 4));
  const auto length = static_cast<std::uint32_t>(body.size() + 12);
  return bytes_of(Words{type, length}) + body + bytes_of(Words{length});
}

}  // namespace

void put(Datagram& datagram, std::size_t offset, std::size_t size, std::size_t value) {
  for (std::size_t i = 0; i < size; ++i) datagram.at(offset + size - 1 - i) = static_cast<std::byte>(value >> (8 * i));
}

std::vector<Datagram> packets_of(std::span<const std::byte> message, std::uint32_t number, std::size_t stride) {
  std::vector<Datagram> packets;
  for (std::size_t at = 0; at < message.size(); at += stride) {
    const auto payload = message.subspan(at, std::min(stride, message.size() - at));
    Datagram& packet = packets.emplace_back(32 + payload.size());
    put(packet, 0, 4, 77);
    put(packet, 10, 2, 1);
    put(packet, 12, 4, number);
    put(packet, 24, 2, packets.size());
    put(packet, 26, 2, divide_up(message.size(), stride));
    put(packet, 28, 2, payload.size());
    std::copy(payload.begin(), payload.end(), packet.begin() + 32);
  }
  return packets;
}

std::vector<Datagram> gvsp_packets_of(std::span<const std::byte> frame, std::uint64_t block, std::size_t stride,
                                      const GvspImage& image) {
  const std::size_t header = image.is_extended ? 20 : 8;
  std::vector<Datagram> packets;
  const auto add = [&](std::size_t format, std::span<const std::byte> body) {
    Datagram& packet = packets.emplace_back(header + body.size());
    put(packet, 4, 1, image.is_extended ? format | 0x80U : format);
    put(packet, image.is_extended ? 8 : 2, image.is_extended ? 8 : 2, block);
    put(packet, image.is_extended ? 16 : 5, image.is_extended ? 4 : 3, packets.size() - 1);
    std::copy(body.begin(), body.end(), &packet[header]);
  };
  Datagram leader(36);
  put(leader, 2, 2, 1);
  put(leader, 12, 4, image.format);
  put(leader, 16, 4, image.width);
  put(leader, 20, 4, image.height);
  add(1, leader);
  for (std::size_t at = 0; at < frame.size(); at += stride)
    add(3, frame.subspan(at, std::min(stride, frame.size() - at)));
  add(2, std::span(leader).first(8));
  return packets;
}

std::string capture_of(const std::vector<CapturedPacket>& packets, const CaptureStyle& style) {
  std::string file = style.is_pcapng
                         ? pcapng_block(0x0a0d'0d0a, bytes_of(Words{0x1a2b'3c4d, 1, UINT32_MAX, UINT32_MAX})) +
                               pcapng_block(1, bytes_of(Words{style.link_type, 65535}))
                         : bytes_of(Words{0xa1b2'c3d4, 0x0004'0002, 0, 0, 65535, style.link_type});
  for (const CapturedPacket& packet : packets) {
    const std::string whole = on_the_wire(packet, style);
    const std::string kept = whole.substr(0, style.snap_bytes);
    const std::string data =
        bytes_of(Words{static_cast<std::uint32_t>(kept.size()), static_cast<std::uint32_t>(whole.size())}) + kept;
    file += style.is_pcapng ? pcapng_block(6, bytes_of(Words{0, 0, packet.time_us}) + data)
                            : bytes_of(Words{packet.time_us / 1'000'000, packet.time_us % 1'000'000}) + data;
  }
  return file;
}

}  // namespace tau0::testing
