#include "drivers/gige/gvsp.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "rtc/base/big_endian.hpp"
#include "rtc/base/error.hpp"
#include "rtc/realtime/rings/frame_ring.hpp"

namespace tau0::gige {
namespace {

using net::Fault;
using Kind = net::DecodedPacket::Kind;

constexpr std::uint8_t leader_format = 1;
constexpr std::uint8_t trailer_format = 2;
constexpr std::uint8_t payload_format = 3;
constexpr std::uint8_t extended_flag = 0x80;
constexpr std::uint16_t error_flag = 0x8000;
constexpr std::uint16_t image_type = 1;
constexpr std::uint16_t chunk_flag = 0x4000;
constexpr std::size_t leader_bytes = 36;
constexpr std::size_t trailer_bytes = 8;
constexpr std::int32_t block_cycle = 65535;  // From 1 to this; never 0.
constexpr std::int32_t near_blocks = 1024;

namespace at {
constexpr std::size_t status = 0;
constexpr std::size_t block = 2;
constexpr std::size_t format = 4;
constexpr std::size_t long_block = 8;
constexpr std::size_t long_packet = 16;
// In a leader, after the header; a trailer has the type too.
constexpr std::size_t type = 2;
constexpr std::size_t pixel_format = 12;
constexpr std::size_t width = 16;
constexpr std::size_t height = 20;
constexpr std::size_t row_padding = 32;
constexpr std::size_t trailer_height = 4;
}  // namespace at

// A detail has a flag for a leader, the format's bits and id, the width and the height.
constexpr std::uint64_t leader_flag = std::uint64_t{1} << 55;
constexpr std::uint32_t format_bits = 0x007f'ffff;

std::string format_name(std::uint64_t bits) {
  for (const PixelFormat& format : pixel_formats) {
    if ((format.code & format_bits) == bits) return std::string(format.name);
  }
  return fmt::format("pixels of {} bits in another format", bits >> 16);
}

}  // namespace

const PixelFormat& pixel_format_for(const Sensor& sensor, std::string_view name) {
  const auto found = std::find_if(pixel_formats.rbegin(), pixel_formats.rend(), [&](const PixelFormat& format) {
    return format.type == sensor.pixel_type && (name.empty() || format.name == name);
  });
  if (found != pixel_formats.rend()) return *found;
  throw InputError(
      fmt::format("a GigE Vision camera sends u8 or u16 pixels, but this sensor has {}", name_of(sensor.pixel_type)),
      R"(set "pixel_type")");
}

bool carries(std::uint32_t code, PixelType type) noexcept {
  return std::any_of(pixel_formats.begin(), pixel_formats.end(),
                     [&](const PixelFormat& format) { return format.code == code && format.type == type; });
}

std::size_t encode(const net::Cut& cut, const Image& image, std::uint32_t frame, std::size_t packet,
                   std::span<std::byte> room) noexcept {
  const std::uint8_t last_format = packet + 1 == cut.count() ? trailer_format : payload_format;
  const std::uint8_t format = packet == 0 ? leader_format : last_format;
  put_big_endian<std::uint8_t>(room, at::format, format | extended_flag);
  put_big_endian(room, at::long_block, std::uint64_t{1} << 32 | frame);  // An id is never 0.
  put_big_endian(room, at::long_packet, static_cast<std::uint32_t>(packet));
  if (format == payload_format) return extended_header_bytes;

  const std::span<std::byte> body = room.subspan(extended_header_bytes);
  put_big_endian(body, at::type, image_type);
  if (format == trailer_format) {
    put_big_endian(body, at::trailer_height, image.height);
    return extended_header_bytes + trailer_bytes;
  }
  put_big_endian(body, at::pixel_format, image.format);
  put_big_endian(body, at::width, image.width);
  put_big_endian(body, at::height, image.height);
  return extended_header_bytes + leader_bytes;
}

std::uint32_t BlockCount::unwrap(std::uint16_t id) const noexcept {
  if (block == 0) return id;
  const std::int32_t ahead = (id - block + block_cycle + block_cycle / 2) % block_cycle - block_cycle / 2;
  return frame + static_cast<std::uint32_t>(ahead);
}

std::uint32_t Gvsp::unwrap(std::uint16_t block) const noexcept {
  const std::uint32_t own = latest_.unwrap(block);
  const bool goes_on = latest_.block != 0 && std::abs(frames_between(latest_.frame, own)) <= near_blocks;
  return goes_on ? own : group_->blocks.unwrap(block);
}

Fault Gvsp::decode_header(std::span<const std::byte> datagram, Header& header) const noexcept {
  if (datagram.size() < standard_header_bytes) return Fault::truncated;
  const auto format = get_big_endian<std::uint8_t>(datagram, at::format);
  const bool is_extended = (format & extended_flag) != 0;
  const std::size_t header_bytes = is_extended ? extended_header_bytes : standard_header_bytes;
  if (datagram.size() < header_bytes) return Fault::truncated;
  if ((get_big_endian<std::uint16_t>(datagram, at::status) & error_flag) != 0) return Fault::status;
  const std::uint64_t block = is_extended ? get_big_endian<std::uint64_t>(datagram, at::long_block)
                                          : get_big_endian<std::uint16_t>(datagram, at::block);
  const std::uint32_t packet = is_extended ? get_big_endian<std::uint32_t>(datagram, at::long_packet)
                                           : get_big_endian<std::uint32_t>(datagram, at::format) & 0xff'ffffU;
  const int content = format & ~extended_flag;
  if (block == 0 || content < leader_format || content > payload_format ||
      (content == leader_format) != (packet == 0)) {
    return Fault::version;
  }
  header = {header_bytes, content,
            is_extended ? static_cast<std::uint32_t>(block) : unwrap(static_cast<std::uint16_t>(block)), packet};
  return Fault::none;
}

void Gvsp::arrive(std::span<const std::byte> datagram, std::int64_t time_ns) noexcept {
  if (Header header; group_->exposures.is_on() && decode_header(datagram, header) == Fault::none)
    group_->exposures.arrive(index_, header.count, header.content == leader_format, time_ns);
}

Fault Gvsp::decode(std::span<const std::byte> datagram, net::DecodedPacket& piece) const noexcept {
  Header header;
  const Fault fault = decode_header(datagram, header);
  if (fault == Fault::status) piece.detail = get_big_endian<std::uint16_t>(datagram, at::status);
  if (fault != Fault::none) return fault;
  piece.frame = header.count + group_->exposures.shift(index_);
  if (header.content == leader_format) return decode_leader(datagram.subspan(header.bytes), piece);

  // Until a leader agrees again, only the current frame goes on.
  piece.detail = mismatch_;
  if (mismatch_ != 0 && (latest_.block == 0 || header.count != latest_.frame)) return Fault::frame_size;
  if (header.content == trailer_format) {
    piece.kind = Kind::trailer;
    return Fault::none;
  }
  piece.index = header.packet - 1;
  return decode_payload(datagram.subspan(header.bytes), piece);
}

Fault Gvsp::decode_leader(std::span<const std::byte> body, net::DecodedPacket& piece) const noexcept {
  if (body.size() < at::type + sizeof image_type) return Fault::truncated;
  if ((get_big_endian<std::uint16_t>(body, at::type) & ~chunk_flag) != image_type) return Fault::version;
  if (body.size() < leader_bytes) return Fault::truncated;
  const Image image{get_big_endian<std::uint32_t>(body, at::pixel_format),
                    get_big_endian<std::uint32_t>(body, at::width), get_big_endian<std::uint32_t>(body, at::height)};
  piece.kind = Kind::leader;
  piece.detail = leader_flag | std::uint64_t{image.format & format_bits} << 32 |
                 std::uint64_t{image.width & 0xffffU} << 16 | (image.height & 0xffffU);
  const bool agrees = image.width == width_ && image.height == height_ && carries(image.format, type_) &&
                      get_big_endian<std::uint16_t>(body, at::row_padding) == 0;
  return agrees ? Fault::none : Fault::frame_size;
}

// Only the first payload is sure to show the stride. A wrong guess from another can never give a whole frame, since the
// first would then be inconsistent with it.
Fault Gvsp::decode_payload(std::span<const std::byte> body, net::DecodedPacket& piece) const noexcept {
  if (body.empty()) return Fault::truncated;
  piece.stride = piece.index == 0 || stride_ == 0 ? body.size() : stride_;
  if (piece.index * piece.stride >= frame_bytes_) return Fault::frame_size;
  const std::size_t due = std::min(piece.stride, frame_bytes_ - piece.index * piece.stride);
  // A camera may pad its last packet. Without a leader, that cannot be told from a larger frame.
  if (body.size() < due || body.size() > (has_leader_ ? piece.stride : due)) return Fault::length;
  piece.payload = body.first(due);
  return Fault::none;
}

void Gvsp::note(const net::DecodedPacket& piece, Fault fault) noexcept {
  if (piece.kind == Kind::leader) {
    mismatch_ = fault == Fault::frame_size ? piece.detail : 0;
    has_leader_ = has_leader_ || mismatch_ == 0;
  }
  if (fault != Fault::none) return;
  if (piece.kind == Kind::payload) stride_ = piece.stride;
  const std::uint32_t count = piece.frame - group_->exposures.shift(index_);
  if (latest_.block != 0 && count == latest_.frame) return;
  const BlockCount& known = latest_.block != 0 ? latest_ : group_->blocks;
  const std::int64_t block = known.block == 0 ? count : known.block + std::int64_t{frames_between(known.frame, count)};
  group_->blocks =
      latest_ = {count, static_cast<std::int32_t>(((block - 1) % block_cycle + block_cycle) % block_cycle + 1)};
}

std::string Gvsp::explain(Fault fault, std::uint64_t detail) const {
  if (fault == Fault::status)
    return fmt::format("the camera marks its packets with error {:#06x}; see its manual", detail);
  if (fault == Fault::frame_size && (detail & leader_flag) != 0) {
    return fmt::format(
        "the camera sends {} × {} {}, but the sensor has {} × {} {}, with unpadded rows; check its width, height and "
        "pixel_type",
        detail >> 16 & UINT16_MAX, detail & UINT16_MAX, format_name(detail >> 32 & format_bits), width_, height_,
        name_of(type_));
  }
  return "the camera's packets are not those of a plain image of the sensor's size; turn off its chunk, multi-part and "
         "compression modes";
}

}  // namespace tau0::gige
