// The UDP wire format: a 32-byte big-endian header, then the next run of a frame's or a command's bytes. Real-time.
#pragma once

#include <optional>

#include "drivers/datagram/packet_decoder.hpp"

namespace tau0::udp {

constexpr std::size_t header_bytes = 32;
constexpr std::size_t max_packets = UINT16_MAX;

struct Header {
  std::uint32_t topic = 0;
  std::uint32_t frame = 0;
  double tai_seconds = 0;
  std::uint16_t index = 0;  ///< From 1.
  std::uint16_t count = 0;
  std::uint16_t payload_bytes = 0;
};

/// Real-time. The room starts as zeros.
void encode(const Header& header, std::span<std::byte> room) noexcept;

class Mudpi final : public net::PacketDecoder {
 public:
  /// With a `topic`, packets of any other are refused.
  Mudpi(std::size_t message_bytes, std::optional<std::uint32_t> topic) : message_bytes_(message_bytes), topic_(topic) {}

  net::Fault decode(std::span<const std::byte> datagram, net::DecodedPacket& piece) const noexcept override;
  [[nodiscard]] std::string explain(net::Fault fault, std::uint64_t detail) const override;

 private:
  std::size_t message_bytes_;
  std::optional<std::uint32_t> topic_;
};

}  // namespace tau0::udp
