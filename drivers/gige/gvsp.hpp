// GVSP, the stream of a GigE Vision camera, on the host: its pixel formats, its encoder, and its decoder for one of
// several cameras. Real-time in encoding and decoding.
#pragma once

#include <memory>

#include "drivers/datagram/packet_decoder.hpp"
#include "drivers/datagram/sender.hpp"
#include "rtc/model/system.hpp"
#include "rtc/realtime/packets/packet_port.hpp"
#include "rtc/realtime/transport/exposure_numbers.hpp"

namespace tau0::gige {

struct PixelFormat {
  std::string_view name;
  std::uint32_t code;
  PixelType type;
  Packing packing = Packing::none;

  /// Whether its pixels lie in memory as those of the other do.
  [[nodiscard]] constexpr bool is_like(const PixelFormat& other) const noexcept {
    return type == other.type && packing == other.packing;
  }
};
/// Of those that are alike, the last is the default.
constexpr std::array<PixelFormat, 9> pixel_formats{
    {{"Mono8", 0x0108'0001, PixelType::u8},
     {"Mono10", 0x0110'0003, PixelType::u16},
     {"Mono12", 0x0110'0005, PixelType::u16},
     {"Mono14", 0x0110'0025, PixelType::u16},
     {"Mono16", 0x0110'0007, PixelType::u16},
     {"Mono10p", 0x010a'0046, PixelType::u16, Packing::mono10p},
     {"Mono12p", 0x010c'0047, PixelType::u16, Packing::mono12p},
     {"Mono10Packed", 0x010c'0004, PixelType::u16, Packing::mono10_packed},
     {"Mono12Packed", 0x010c'0006, PixelType::u16, Packing::mono12_packed}}};

/// The format of this name, or the sensor's default for none. Throws InputError if no camera can be such a sensor.
const PixelFormat& pixel_format_for(const Sensor& sensor, std::string_view name = {});
/// Whether the format with this code is like that one.
bool carries(std::uint32_t code, const PixelFormat& like) noexcept;
/// "u16", or a packed format's name.
std::string_view pixels_name(const Sensor& sensor);

struct Image {
  std::uint32_t format = 0;
  std::uint32_t width = 0;
  std::uint32_t height = 0;
};

/// Writes a packet's header, with extended ids, and all that a leader or trailer has. The room starts as zeros.
/// Returns how much of it is used.
std::size_t encode(const net::Cut& cut, const Image& image, std::uint32_t frame, std::size_t packet,
                   std::span<std::byte> room) noexcept;

/// What the cameras of one loop share. They must all be polled on one thread.
struct CameraGroup {
  explicit CameraGroup(SkewLimit limit = {}) : exposures(limit) {}

  /// A camera that starts, or restarts, takes its count of wraps from here. So equal ids give equal counts.
  BlockCount blocks;
  ExposureNumbers exposures;
  bool has_one_on_gpu = false;
};

/// A frame's number is the camera's count, shifted to agree with the group's other cameras.
class Gvsp final : public net::PacketDecoder {
 public:
  explicit Gvsp(const Sensor& sensor, std::shared_ptr<CameraGroup> group = std::make_shared<CameraGroup>(),
                bool is_big_endian = false);

  /// For any thread: how often the camera's count has fallen behind the others'.
  [[nodiscard]] std::uint32_t corrections() const noexcept { return group_->exposures.corrections(index_); }

  void arrive(std::span<const std::byte> datagram, std::int64_t time_ns) noexcept override;
  net::Fault decode(std::span<const std::byte> datagram, net::DecodedPacket& piece) const noexcept override;
  void note(const net::DecodedPacket& piece, net::Fault fault) noexcept override;
  [[nodiscard]] bool is_framed() const noexcept override { return true; }
  [[nodiscard]] bool is_big_endian() const noexcept override { return is_big_endian_; }
  [[nodiscard]] std::string explain(net::Fault fault, std::uint64_t detail) const override;
  /// The kernel keeps the camera's own count, and knows of no group.
  [[nodiscard]] PacketFormat for_kernel() const noexcept {
    return {.is_gvsp = true, .is_big_endian = is_big_endian_, .gvsp = format_};
  }

 private:
  GvspFormat format_;
  std::string_view pixels_name_;
  bool is_big_endian_;
  std::shared_ptr<CameraGroup> group_;
  std::size_t index_;
};

}  // namespace tau0::gige
