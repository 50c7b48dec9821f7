#include "drivers/gige/gvsp.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "rtc/base/error.hpp"

namespace tau0::gige {
namespace {

using net::Fault;
using At = GvspFormat::At;

constexpr std::size_t trailer_bytes = 8;

std::string format_name(std::uint64_t bits) {
  for (const PixelFormat& format : pixel_formats) {
    if ((format.code & GvspFormat::format_bits) == bits) return std::string(format.name);
  }
  return fmt::format("pixels of {} bits in another format", bits >> 16);
}

GvspFormat::Expected expected_of(const Sensor& sensor) {
  GvspFormat::Expected expected{sensor.raw_width(), sensor.raw_rows(), sensor.raw_bytes()};
  std::size_t count = 0;
  for (const PixelFormat& format : pixel_formats) {
    if (format.type == sensor.pixel_type && format.packing == sensor.packing())
      expected.pixel_formats.at(count++) = format.code;
  }
  return expected;
}

}  // namespace

const PixelFormat& pixel_format_for(const Sensor& sensor, std::string_view name) {
  const auto found = std::find_if(pixel_formats.rbegin(), pixel_formats.rend(), [&](const PixelFormat& format) {
    return format.type == sensor.pixel_type && format.packing == sensor.packing() &&
           (name.empty() || format.name == name);
  });
  if (found != pixel_formats.rend()) return *found;
  throw InputError(
      fmt::format("a GigE Vision camera sends u8 or u16 pixels, but this sensor has {}", name_of(sensor.pixel_type)),
      R"(set "pixel_type")");
}

bool carries(std::uint32_t code, const PixelFormat& like) noexcept {
  return std::any_of(pixel_formats.begin(), pixel_formats.end(),
                     [&](const PixelFormat& format) { return format.code == code && format.is_like(like); });
}

std::string_view pixels_name(const Sensor& sensor) {
  return sensor.packing() == Packing::none ? name_of(sensor.pixel_type) : pixel_format_for(sensor).name;
}

std::size_t encode(const net::Cut& cut, const Image& image, std::uint32_t frame, std::size_t packet,
                   std::span<std::byte> room) noexcept {
  const std::uint8_t last_format = packet + 1 == cut.count() ? GvspFormat::trailer_format : GvspFormat::payload_format;
  const std::uint8_t format = packet == 0 ? GvspFormat::leader_format : last_format;
  put_big_endian<std::uint8_t>(room, At::format, format | GvspFormat::extended_flag);
  put_big_endian(room, At::long_block, std::uint64_t{1} << 32 | frame);  // An id is never 0.
  put_big_endian(room, At::long_packet, static_cast<std::uint32_t>(packet));
  if (format == GvspFormat::payload_format) return extended_header_bytes;

  const std::span<std::byte> body = room.subspan(extended_header_bytes);
  put_big_endian(body, At::type, GvspFormat::image_type);
  if (format == GvspFormat::trailer_format) {
    put_big_endian(body, At::trailer_height, image.height);
    return extended_header_bytes + trailer_bytes;
  }
  put_big_endian(body, At::pixel_format, image.format);
  put_big_endian(body, At::width, image.width);
  put_big_endian(body, At::height, image.height);
  return extended_header_bytes + leader_bytes;
}

Gvsp::Gvsp(const Sensor& sensor, std::shared_ptr<CameraGroup> group, bool is_big_endian)
    : format_(expected_of(sensor)),
      pixels_name_(pixels_name(sensor)),
      is_big_endian_(is_big_endian && sensor.pixel_type == PixelType::u16),
      group_(std::move(group)),
      index_(group_->exposures.add_camera(sensor.frame_offset)) {}

void Gvsp::arrive(std::span<const std::byte> datagram, std::int64_t time_ns) noexcept {
  GvspFormat::Header header;
  if (group_->exposures.is_on() && format_.decode_header(datagram, group_->blocks, header) == Fault::none)
    group_->exposures.arrive(index_, header.count, header.content == GvspFormat::leader_format, time_ns);
}

Fault Gvsp::decode(std::span<const std::byte> datagram, net::DecodedPacket& piece) const noexcept {
  return format_.decode(datagram, group_->blocks, group_->exposures.shift(index_), piece);
}

void Gvsp::note(const net::DecodedPacket& piece, Fault fault) noexcept {
  format_.note(piece, fault, group_->blocks, group_->exposures.shift(index_));
}

std::string Gvsp::explain(Fault fault, std::uint64_t detail) const {
  if (fault == Fault::status)
    return fmt::format("the camera marks its packets with error {:#06x}; see its manual", detail);
  if (fault == Fault::frame_size && (detail & GvspFormat::leader_flag) != 0) {
    return fmt::format(
        "the camera sends {} × {} {}, but the sensor has {} × {} {}, with unpadded rows; check its width, height and "
        "pixel_type",
        detail >> 16 & UINT16_MAX, detail & UINT16_MAX, format_name(detail >> 32 & GvspFormat::format_bits),
        format_.expected().width, format_.expected().height, pixels_name_);
  }
  return "the camera's packets are not those of a plain image of the sensor's size; turn off its chunk, multi-part and "
         "compression modes";
}

}  // namespace tau0::gige
