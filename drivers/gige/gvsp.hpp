// GVSP, the stream of a GigE Vision camera: for each frame a leader, its bytes in packets, and a trailer. The header is
// big-endian, and has 8 bytes, or 20 with extended ids. Real-time in encoding and decoding.
#pragma once

#include <memory>

#include "drivers/datagram/packet_decoder.hpp"
#include "drivers/datagram/sender.hpp"
#include "drivers/gige/exposure_numbers.hpp"
#include "rtc/model/system.hpp"

namespace tau0::gige {

constexpr std::size_t standard_header_bytes = 8;
constexpr std::size_t extended_header_bytes = 20;

struct PixelFormat {
  std::string_view name;
  std::uint32_t code;
  PixelType type;
};
/// The formats that lie in memory as the engines read them. For each type, the last is the default.
constexpr std::array<PixelFormat, 5> pixel_formats{{{"Mono8", 0x0108'0001, PixelType::u8},
                                                    {"Mono10", 0x0110'0003, PixelType::u16},
                                                    {"Mono12", 0x0110'0005, PixelType::u16},
                                                    {"Mono14", 0x0110'0025, PixelType::u16},
                                                    {"Mono16", 0x0110'0007, PixelType::u16}}};

/// The format of this name, or the sensor's default for none. Throws InputError if no camera can be such a sensor.
const PixelFormat& pixel_format_for(const Sensor& sensor, std::string_view name = {});
bool carries(std::uint32_t code, PixelType type) noexcept;

struct Image {
  std::uint32_t format = 0;
  std::uint32_t width = 0;
  std::uint32_t height = 0;
};

/// Writes a packet's header, with extended ids, and all that a leader or trailer has. The room starts as zeros.
/// Returns how much of it is used.
std::size_t encode(const net::Cut& cut, const Image& image, std::uint32_t frame, std::size_t packet,
                   std::span<std::byte> room) noexcept;

/// A camera's count of a frame, and the 16-bit block id that it had.
struct BlockCount {
  std::uint32_t frame = 0;
  std::int32_t block = 0;  ///< 0 before the first.

  /// The count of the nearest frame that has this id.
  [[nodiscard]] std::uint32_t unwrap(std::uint16_t id) const noexcept;
};

/// What the cameras of one loop share. They must all be polled on one thread.
struct CameraGroup {
  explicit CameraGroup(SkewLimit limit = {}) : exposures(limit) {}

  /// A camera that starts, or restarts, takes its count of wraps from here. So equal ids give equal counts.
  BlockCount blocks;
  ExposureNumbers exposures;
};

/// A camera's count is its block id. A 16-bit id is counted on past its wrap; of a 64-bit one, the low half is taken.
/// A frame's number is that count, shifted to agree with the group's other cameras.
class Gvsp final : public net::PacketDecoder {
 public:
  explicit Gvsp(const Sensor& sensor, std::shared_ptr<CameraGroup> group = std::make_shared<CameraGroup>(),
                bool is_big_endian = false)
      : width_(sensor.width),
        height_(sensor.height),
        type_(sensor.pixel_type),
        frame_bytes_(sensor.frame_bytes()),
        is_big_endian_(is_big_endian && sensor.pixel_type == PixelType::u16),
        group_(std::move(group)),
        index_(group_->exposures.add_camera(sensor.frame_offset)) {}

  /// For any thread: how often the camera's count has fallen behind the others'.
  [[nodiscard]] std::uint32_t corrections() const noexcept { return group_->exposures.corrections(index_); }

  void arrive(std::span<const std::byte> datagram, std::int64_t time_ns) noexcept override;
  net::Fault decode(std::span<const std::byte> datagram, net::DecodedPacket& piece) const noexcept override;
  void note(const net::DecodedPacket& piece, net::Fault fault) noexcept override;
  [[nodiscard]] bool is_framed() const noexcept override { return true; }
  [[nodiscard]] bool is_big_endian() const noexcept override { return is_big_endian_; }
  [[nodiscard]] std::string explain(net::Fault fault, std::uint64_t detail) const override;

 private:
  struct Header {
    std::size_t bytes = 0;
    int content = 0;
    std::uint32_t count = 0;
    std::uint32_t packet = 0;
  };

  net::Fault decode_header(std::span<const std::byte> datagram, Header& header) const noexcept;
  [[nodiscard]] std::uint32_t unwrap(std::uint16_t block) const noexcept;
  net::Fault decode_leader(std::span<const std::byte> body, net::DecodedPacket& piece) const noexcept;
  net::Fault decode_payload(std::span<const std::byte> body, net::DecodedPacket& piece) const noexcept;

  std::uint32_t width_;
  std::uint32_t height_;
  PixelType type_;
  std::size_t frame_bytes_;
  bool is_big_endian_;
  std::shared_ptr<CameraGroup> group_;
  std::size_t index_;
  BlockCount latest_;           ///< That was taken.
  std::size_t stride_ = 0;      ///< No header has it, so it is remembered from packet to packet.
  bool has_leader_ = false;     ///< Some leader has agreed with the sensor.
  std::uint64_t mismatch_ = 0;  ///< The detail from the latest leader, if that did not.
};

}  // namespace tau0::gige
