#include "drivers/udp/udp.hpp"

#include <fmt/core.h>

#include <utility>

#include "drivers/datagram/datagram_source.hpp"
#include "drivers/datagram/packet_camera.hpp"
#include "drivers/udp/wire.hpp"
#include "rtc/base/error.hpp"

namespace tau0::udp {
namespace {

constexpr std::size_t jumbo_payload_bytes = 8192;

/// Sends messages of one size in this format.
class MessageSender {
 public:
  /// Payloads are `wanted_bytes` long if the path allows it. Else they are shorter, unless `is_exact`.
  MessageSender(const Endpoint& endpoint, std::size_t message_bytes, std::size_t wanted_bytes, bool is_exact)
      : sender(net::Address(endpoint.address), message_bytes, endpoint.udp.interface),
        topic_(endpoint.udp.topic.value_or(0)) {
    const std::size_t most = net::route_to(sender.address(), endpoint.udp.interface).datagram_bytes - header_bytes;
    if (is_exact && wanted_bytes > most) {
      throw InputError(
          fmt::format("a packet to {} has room for {} bytes, not for {}", endpoint.address, most, wanted_bytes),
          "use smaller packets, or raise the link's MTU");
    }
    cut = {message_bytes, wanted_bytes <= most ? wanted_bytes : most / sizeof(float) * sizeof(float), header_bytes};
    if (cut.count() > max_packets) {
      throw InputError(fmt::format("{} bytes to {} take {} packets, but the format allows {}", message_bytes,
                                   endpoint.address, cut.count(), max_packets),
                       "use larger packets, or raise the link's MTU");
    }
  }

  [[nodiscard]] bool send(std::uint32_t frame, std::span<const std::byte> message, std::size_t first,
                          std::size_t end) const noexcept {
    const double tai_seconds = static_cast<double>(read_clock_ns(CLOCK_TAI)) / ns_per_s;
    return sender.send(cut, message, first, end, [&](std::size_t packet, std::span<std::byte> room) {
      encode({topic_, frame, tai_seconds, static_cast<std::uint16_t>(packet + 1),
              static_cast<std::uint16_t>(cut.count()), static_cast<std::uint16_t>(cut.payload_bytes(packet))},
             room);
      return header_bytes;
    });
  }

  net::Sender sender;
  net::Cut cut;

 private:
  std::uint32_t topic_;
};

class UdpSink final : public Sink {
 public:
  UdpSink(const Endpoint& endpoint, const Mirror& mirror)
      : messages_(endpoint, mirror.actuators * sizeof(float), net::max_datagram_bytes, false) {}

  bool send(std::uint32_t frame, std::span<const float> command) noexcept override {
    return messages_.send(frame, std::as_bytes(command), 0, messages_.cut.count());
  }

 private:
  MessageSender messages_;
};

class UdpCamera final : public net::PacketCamera {
 public:
  UdpCamera(const Endpoint& endpoint, const Sensor& sensor, std::size_t payload_bytes)
      : messages_(endpoint, sensor.frame_bytes(), payload_bytes > 0 ? payload_bytes : jumbo_payload_bytes,
                  payload_bytes > 0) {}

  bool connect() override { return net::may_have_listener(messages_.sender.address()); }
  [[nodiscard]] net::WireFormat format() const noexcept override { return net::WireFormat::mudpi; }
  net::Cut next_cut() override { return messages_.cut; }
  void send(const net::Cut& /*cut*/, std::uint32_t number, std::span<const std::byte> pixels, std::size_t first,
            std::size_t end) override {
    static_cast<void>(messages_.send(number, pixels, first, end));
  }
  void forward(std::span<const std::byte> datagram) override {
    static_cast<void>(messages_.sender.send_datagram(datagram));
  }

 private:
  MessageSender messages_;
};

class UdpMirror final : public MirrorLink {
 public:
  UdpMirror(const net::Address& address, const std::string& interface, const Mirror& mirror)
      : socket_(net::open_socket(address)),
        datagram_(net::max_datagram_bytes),
        values_(mirror.actuators),
        decoder_(values_.size() * sizeof(float), std::nullopt),
        reassembler_(values_.size() * sizeof(float)) {
    net::enlarge_buffer(socket_, net::Direction::receive, std::size_t{4} << 20);
    net::bind_to(socket_, address, interface);
  }

  std::optional<std::uint32_t> receive(std::span<float> command) override {
    for (ssize_t size = 0; (size = recv(socket_.get(), datagram_.data(), datagram_.size(), MSG_DONTWAIT)) >= 0;) {
      net::DecodedPacket piece;
      if (decoder_.decode(std::span(datagram_).first(static_cast<std::size_t>(size)), piece) != net::Fault::none)
        continue;
      if (std::exchange(frame_, piece.frame) != piece.frame)
        reassembler_.begin(std::as_writable_bytes(std::span(values_)));
      if (reassembler_.add(piece) != net::Fault::none || !reassembler_.is_whole()) continue;
      frame_.reset();  // After a restart, the next command may have the same number.
      std::copy(values_.begin(), values_.end(), command.begin());
      return piece.frame;
    }
    return std::nullopt;
  }

 private:
  FileDescriptor socket_;
  std::vector<std::byte> datagram_;
  std::vector<float> values_;
  Mudpi decoder_;
  net::Reassembler reassembler_;
  std::optional<std::uint32_t> frame_;
};

}  // namespace

std::unique_ptr<Source> make_source(const Endpoint& endpoint, const Sensor& sensor, double rate_hz,
                                    const Clock& clock) {
  return std::make_unique<net::DatagramSource>(
      net::Listening{net::Address(endpoint.address), endpoint.udp.interface}, sensor, rate_hz,
      std::make_unique<Mudpi>(sensor.frame_bytes(), endpoint.udp.topic), clock);
}

std::unique_ptr<Sink> make_sink(const Endpoint& endpoint, const Mirror& mirror) {
  return std::make_unique<UdpSink>(endpoint, mirror);
}

std::unique_ptr<CameraLink> make_camera(const Endpoint& endpoint, const Sensor& sensor, std::size_t payload_bytes) {
  return std::make_unique<UdpCamera>(endpoint, sensor, payload_bytes);
}

std::unique_ptr<MirrorLink> make_mirror(const Endpoint& endpoint, const Mirror& mirror) {
  return std::make_unique<UdpMirror>(net::Address(endpoint.address), endpoint.udp.interface, mirror);
}

}  // namespace tau0::udp
