// Packets and capture files, made byte by byte from the formats' tables, without the product's encoders.
#pragma once

#include <span>
#include <string>
#include <vector>

namespace tau0::testing {

using Datagram = std::vector<std::byte>;

/// Big-endian.
void put(Datagram& datagram, std::size_t offset, std::size_t size, std::size_t value);

/// In the UDP format, with topic 77.
std::vector<Datagram> packets_of(std::span<const std::byte> message, std::uint32_t number, std::size_t stride);

struct GvspImage {
  std::uint32_t width = 0;
  std::uint32_t height = 0;
  std::uint32_t format = 0x0110'0007;
  bool is_extended = false;
};
/// A leader, the payloads and a trailer.
std::vector<Datagram> gvsp_packets_of(std::span<const std::byte> frame, std::uint64_t block, std::size_t stride,
                                      const GvspImage& image);

struct CapturedPacket {
  std::uint32_t time_us = 0;
  std::uint16_t port = 0;
  Datagram payload;
};
struct CaptureStyle {
  bool is_pcapng = false;
  std::uint32_t link_type = 1;  ///< Ethernet, "any" (113, 276), BSD loopback (0) or none (101).
  bool has_vlan = false;
  bool is_ipv6 = false;
  std::size_t snap_bytes = 65535;
};
std::string capture_of(const std::vector<CapturedPacket>& packets, const CaptureStyle& style = {});

}  // namespace tau0::testing
