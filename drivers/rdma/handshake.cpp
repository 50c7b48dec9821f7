#include "drivers/rdma/handshake.hpp"

#include "rtc/base/big_endian.hpp"

namespace tau0::rdma {
namespace {

constexpr std::uint64_t magic = 0x7461'7530'7264'6d61;  // "tau0rdma"
constexpr std::size_t plain_bytes = 32;
constexpr std::size_t welcome_bytes = 60;

namespace at {
constexpr std::size_t version = 8;
constexpr std::size_t length = 10;
constexpr std::size_t kind = 12;
constexpr std::size_t shape = 16;
constexpr std::size_t header = 32;
constexpr std::size_t body = 44;
constexpr std::size_t flags = 56;
}  // namespace at

void put_region(std::span<std::byte> bytes, std::size_t offset, const Region& region) {
  put_big_endian(bytes, offset, region.address);
  put_big_endian(bytes, offset + sizeof region.address, region.key);
}

Region get_region(std::span<const std::byte> bytes, std::size_t offset) noexcept {
  return {get_big_endian<std::uint64_t>(bytes, offset),
          get_big_endian<std::uint32_t>(bytes, offset + sizeof Region::address)};
}

}  // namespace

std::vector<std::byte> encode(const Message& message) {
  const bool is_welcome = message.kind == Message::Kind::welcome;
  std::vector<std::byte> bytes(is_welcome ? welcome_bytes : plain_bytes);
  put_big_endian(bytes, 0, magic);
  put_big_endian(bytes, at::version, message.version);
  put_big_endian(bytes, at::length, static_cast<std::uint16_t>(bytes.size()));
  put_big_endian(bytes, at::kind, static_cast<std::uint16_t>(message.kind));
  put_big_endian(bytes, at::shape, static_cast<std::uint32_t>(message.shape.content));
  put_big_endian(bytes, at::shape + 4, message.shape.pixel_type);
  put_big_endian(bytes, at::shape + 8, message.shape.width);
  put_big_endian(bytes, at::shape + 12, message.shape.height);
  if (!is_welcome) return bytes;
  put_region(bytes, at::header, message.grant.header);
  put_region(bytes, at::body, message.grant.body);
  put_big_endian<std::uint32_t>(bytes, at::flags, message.grant.host_publishes ? 1 : 0);
  return bytes;
}

std::optional<Message> decode(std::span<const std::byte> bytes) noexcept {
  if (bytes.size() < at::shape || get_big_endian<std::uint64_t>(bytes, 0) != magic) return std::nullopt;
  Message message{.version = get_big_endian<std::uint16_t>(bytes, at::version)};
  if (message.version != protocol_version) return message;

  message.kind = static_cast<Message::Kind>(get_big_endian<std::uint16_t>(bytes, at::kind));
  const bool is_welcome = message.kind == Message::Kind::welcome;
  const std::size_t length = get_big_endian<std::uint16_t>(bytes, at::length);
  if (message.kind < Message::Kind::hello || message.kind > Message::Kind::busy || length > bytes.size() ||
      length < (is_welcome ? welcome_bytes : plain_bytes)) {
    return std::nullopt;
  }
  const auto word = [&](std::size_t offset) { return get_big_endian<std::uint32_t>(bytes, offset); };
  message.shape = {static_cast<StreamShape::Content>(word(at::shape)), word(at::shape + 4), word(at::shape + 8),
                   word(at::shape + 12)};
  if (is_welcome)
    message.grant = {get_region(bytes, at::header), get_region(bytes, at::body), (word(at::flags) & 1U) != 0};
  return message;
}

}  // namespace tau0::rdma
