// GVCP, the control channel of a GigE Vision camera: the little of it that Aravis does not do for us.
#pragma once

#include <cstdint>
#include <optional>

#include "drivers/datagram/socket.hpp"

namespace tau0::gige {

constexpr std::uint16_t control_port = 3956;

// A request is the key, flags, a command, its body's length and an id. An answer has a status in place of the first
// two.
constexpr std::size_t control_header_bytes = 8;
constexpr std::uint8_t request_key = 0x42;
enum class Command : std::uint16_t {
  read_register = 0x80,
  write_register = 0x82,
  read_memory = 0x84,
  write_memory = 0x86
};

/// The registers that every camera has at the same place.
namespace bootstrap {
constexpr std::uint32_t description_url = 0x200;
constexpr std::uint32_t heartbeat_timeout_ms = 0x938;
constexpr std::uint32_t privilege = 0xa00;
constexpr std::uint32_t stream_port = 0xd00;
constexpr std::uint32_t packet_bytes = 0xd04;  ///< In its low half, with the IP, UDP and GVSP headers.
constexpr std::uint32_t stream_host = 0xd18;
}  // namespace bootstrap

/// For a question that will not be asked again, and so must outlast a lost packet or a busy camera.
constexpr int insistent_attempts = 6;

/// Nothing while there is none, as when the camera's link is down.
std::optional<net::Route> find_route(const net::Address& camera);

/// The port that a camera streams to, or 0 if it has none or will not say. Nothing if it does not answer. An attempt
/// takes a fraction of a second, where Aravis would take several.
std::optional<std::uint16_t> ask_stream_port(const net::Address& camera, int attempts);

}  // namespace tau0::gige
