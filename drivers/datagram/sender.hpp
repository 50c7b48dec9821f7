// Cuts a frame or a command into packets, and sends them to one address in batches. Real-time, once it is made.
#pragma once

#include <algorithm>
#include <array>
#include <span>

#include "drivers/datagram/socket.hpp"
#include "rtc/base/device_code.hpp"

namespace tau0::net {

/// How a message is cut into packets, which count from 0.
struct Cut {
  std::size_t message_bytes = 0;
  std::size_t stride = 0;
  std::size_t header_bytes = 0;
  bool is_framed = false;  ///< A leader comes before the payloads, and a trailer after them.

  [[nodiscard]] constexpr std::size_t count() const noexcept {
    return divide_up(message_bytes, stride) + (is_framed ? 2 : 0);
  }
  /// How many can leave once so many bytes are there.
  [[nodiscard]] constexpr std::size_t ready(std::size_t bytes) const noexcept {
    return bytes >= message_bytes ? count() : bytes / stride + (is_framed ? 1 : 0);
  }
  /// How many of the message's bytes the packets before this one carry.
  [[nodiscard]] constexpr std::size_t offset(std::size_t packet) const noexcept {
    return std::min(message_bytes, (is_framed && packet > 0 ? packet - 1 : packet) * stride);
  }
  [[nodiscard]] constexpr std::size_t payload_bytes(std::size_t packet) const noexcept {
    return offset(packet + 1) - offset(packet);
  }
};

class Sender {
 public:
  static constexpr std::size_t max_header_bytes = 64;

  /// `interface` is for a multicast group.
  Sender(Address address, std::size_t message_bytes, const std::string& interface = {});

  [[nodiscard]] const Address& address() const noexcept { return address_; }
  [[nodiscard]] const FileDescriptor& socket() const noexcept { return socket_; }

  /// Real-time: sends the packets from `first` to `end` without waiting. False if any was not taken.
  /// `write_header(packet, room)` returns how much of the room it has used.
  template <class WriteHeader>
  [[nodiscard]] bool send(const Cut& cut, std::span<const std::byte> message, std::size_t first, std::size_t end,
                          WriteHeader write_header) const noexcept {
    std::array<std::array<std::byte, max_header_bytes>, batch> headers;
    std::array<Parts, batch> packets;
    for (std::size_t count = 0; first < end; first += count) {
      count = std::min(batch, end - first);
      for (std::size_t i = 0; i < count; ++i) {
        headers[i] = {};
        packets[i] = {std::span(headers[i]).first(write_header(first + i, std::span<std::byte>(headers[i]))),
                      message.subspan(cut.offset(first + i), cut.payload_bytes(first + i))};
      }
      if (!send_all(std::span(packets).first(count))) return false;
    }
    return true;
  }
  [[nodiscard]] bool send_datagram(std::span<const std::byte> datagram) const noexcept;

 private:
  static constexpr std::size_t batch = 16;
  using Parts = std::array<std::span<const std::byte>, 2>;

  [[nodiscard]] bool send_all(std::span<const Parts> packets) const noexcept;

  Address address_;
  /// Never connected: such a socket fails the next send after a refusal, which would lose a command just as the mirror
  /// comes back.
  FileDescriptor socket_;
};

}  // namespace tau0::net
