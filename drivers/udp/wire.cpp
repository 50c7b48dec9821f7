#include "drivers/udp/wire.hpp"

#include <fmt/format.h>

namespace tau0::udp {

void encode(const Header& header, std::span<std::byte> room) noexcept {
  put_big_endian(room, at::topic, header.topic);
  put_big_endian(room, at::version, wire_version);
  put_big_endian(room, at::frame, header.frame);
  put_big_endian(room, at::time, std::bit_cast<std::uint64_t>(header.tai_seconds));
  put_big_endian(room, at::index, header.index);
  put_big_endian(room, at::count, header.count);
  put_big_endian(room, at::payload_bytes, header.payload_bytes);
}

std::string Mudpi::explain(net::Fault fault, std::uint64_t detail) const {
  if (fault == net::Fault::topic) {
    return fmt::format(R"(packets of topic {} are refused, since the sensor has {}; change or remove its "topic")",
                       detail, format_.topic);
  }
  if (fault == net::Fault::frame_size) {
    return fmt::format(
        "the camera's frames have another size: packet {} of {}, with {} bytes, fits no frame of {} bytes; check the "
        "sensor's width, height and pixel_type",
        detail >> 32, detail >> 16 & UINT16_MAX, detail & UINT16_MAX, format_.message_bytes);
  }
  return "packets come that are not in tau0's UDP format; check what sends to this port";
}

}  // namespace tau0::udp
