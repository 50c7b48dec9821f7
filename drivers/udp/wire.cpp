#include "drivers/udp/wire.hpp"

#include <fmt/core.h>

#include "rtc/base/big_endian.hpp"
#include "rtc/base/device_code.hpp"

namespace tau0::udp {
namespace {

using net::Fault;

constexpr std::uint16_t wire_version = 1;
constexpr std::size_t checksum_bytes = 2;

namespace at {
constexpr std::size_t topic = 0;
constexpr std::size_t version = 10;
constexpr std::size_t frame = 12;
constexpr std::size_t time = 16;
constexpr std::size_t index = 24;
constexpr std::size_t count = 26;
constexpr std::size_t payload_bytes = 28;
}  // namespace at

/// The payload size of all but the last packet, as this one implies it for a message of `total` bytes; or 0 if the
/// packet cannot belong to such a message.
std::size_t stride_of(std::size_t index, std::size_t count, std::size_t size, std::size_t total) noexcept {
  if (index == 0 || index > count || size == 0 || size > total) return 0;
  if (index < count) return (count - 1) * size < total && total <= count * size ? size : 0;
  if (count == 1) return size == total ? size : 0;
  const std::size_t stride = (total - size) / (count - 1);
  return stride >= size && stride <= UINT16_MAX && stride * (count - 1) + size == total ? stride : 0;
}

}  // namespace

void encode(const Header& header, std::span<std::byte> room) noexcept {
  put_big_endian(room, at::topic, header.topic);
  put_big_endian(room, at::version, wire_version);
  put_big_endian(room, at::frame, header.frame);
  put_big_endian(room, at::time, std::bit_cast<std::uint64_t>(header.tai_seconds));
  put_big_endian(room, at::index, header.index);
  put_big_endian(room, at::count, header.count);
  put_big_endian(room, at::payload_bytes, header.payload_bytes);
}

Fault Mudpi::decode(std::span<const std::byte> datagram, net::DecodedPacket& piece) const noexcept {
  if (datagram.size() < header_bytes) return Fault::truncated;
  if (get_big_endian<std::uint16_t>(datagram, at::version) != wire_version) return Fault::version;
  const std::size_t size = get_big_endian<std::uint16_t>(datagram, at::payload_bytes);
  const std::size_t found = datagram.size() - header_bytes;
  if (found != size && found != size + checksum_bytes) return Fault::length;
  piece.detail = get_big_endian<std::uint32_t>(datagram, at::topic);
  if (topic_ && piece.detail != *topic_) return Fault::topic;

  const std::size_t index = get_big_endian<std::uint16_t>(datagram, at::index);
  const std::size_t count = get_big_endian<std::uint16_t>(datagram, at::count);
  piece = {.frame = get_big_endian<std::uint32_t>(datagram, at::frame),
           .index = index - 1,
           .stride = stride_of(index, count, size, message_bytes_),
           .payload = datagram.subspan(header_bytes, size),
           .origin = get_big_endian<std::uint64_t>(datagram, at::topic) >> 16,  // With the sender's field.
           .detail = index << 32 | count << 16 | size};
  return piece.stride == 0 ? Fault::frame_size : Fault::none;
}

std::string Mudpi::explain(Fault fault, std::uint64_t detail) const {
  if (fault == Fault::topic) {
    return fmt::format(R"(packets of topic {} are refused, since the sensor has {}; change or remove its "topic")",
                       detail, topic_.value_or(0));
  }
  if (fault == Fault::frame_size) {
    return fmt::format(
        "the camera's frames have another size: packet {} of {}, with {} bytes, fits no frame of {} bytes; check the "
        "sensor's width, height and pixel_type",
        detail >> 32, detail >> 16 & UINT16_MAX, detail & UINT16_MAX, message_bytes_);
  }
  return "packets come that are not in tau0's UDP format; check what sends to this port";
}

}  // namespace tau0::udp
