#include "drivers/gige/gvcp.hpp"

#include <array>

#include "rtc/base/big_endian.hpp"
#include "rtc/base/error.hpp"

namespace tau0::gige {

std::optional<net::Route> find_route(const net::Address& camera) {
  try {
    return net::route_to(camera);
  } catch (const InputError&) {
    return std::nullopt;
  }
}

std::optional<std::uint16_t> ask_stream_port(const net::Address& camera, int attempts) {
  constexpr int patience_ms = 300;
  constexpr std::uint8_t wants_answer = 1;
  std::array<std::byte, control_header_bytes + 4> packet{std::byte{request_key}, std::byte{wants_answer}};
  put_big_endian(packet, 2, static_cast<std::uint16_t>(Command::read_register));
  put_big_endian<std::uint16_t>(packet, 4, 4);
  put_big_endian<std::uint16_t>(packet, 6, 1);
  put_big_endian(packet, control_header_bytes, bootstrap::stream_port);

  const FileDescriptor socket = net::open_socket(camera);
  if (connect(socket.get(), camera.get(), camera.size()) != 0) return std::nullopt;
  do {
    if (attempts-- == 0 || send(socket.get(), packet.data(), packet.size(), 0) < 0) return std::nullopt;
  } while (!net::wait_for_input(socket.get(), patience_ms));
  const ssize_t size = recv(socket.get(), packet.data(), packet.size(), MSG_DONTWAIT);
  if (size < static_cast<ssize_t>(control_header_bytes)) return std::nullopt;
  const bool has_value = size == std::ssize(packet) && get_big_endian<std::uint16_t>(packet, 0) == 0;
  return has_value ? get_big_endian<std::uint16_t>(packet, control_header_bytes + 2) : std::uint16_t{0};
}

}  // namespace tau0::gige
