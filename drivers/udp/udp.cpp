#include "drivers/udp/udp.hpp"

#include <fmt/format.h>

#include <atomic>
#include <cerrno>
#include <utility>

#include "drivers/datagram/datagram_source.hpp"
#include "drivers/datagram/gpu_packet_source.hpp"
#include "drivers/datagram/host_watch.hpp"
#include "drivers/datagram/packet_camera.hpp"
#include "drivers/udp/wire.hpp"
#include "rtc/base/error.hpp"

namespace tau0::udp {
namespace {

constexpr std::size_t jumbo_payload_bytes = 8192;

/// The longest payload for a path that takes such datagrams. It splits no value.
constexpr std::size_t payload_room(std::size_t datagram_bytes) noexcept {
  return (datagram_bytes - header_bytes) / sizeof(float) * sizeof(float);
}

net::Cut checked_cut(const Endpoint& endpoint, std::size_t message_bytes, std::size_t stride) {
  const net::Cut cut{message_bytes, stride, header_bytes};
  if (cut.count() <= max_packets) return cut;
  throw InputError(fmt::format("{} bytes to {} take {} packets, but the format allows {}", message_bytes,
                               endpoint.address, cut.count(), max_packets),
                   "use larger packets, or raise the link's MTU");
}

/// Sends messages in this format.
class MessageSender {
 public:
  MessageSender(const Endpoint& endpoint, std::size_t message_bytes)
      : sender(net::Address(endpoint.address), message_bytes, endpoint.udp.interface),
        topic_(endpoint.udp.topic.value_or(0)) {}

  [[nodiscard]] bool send(const net::Cut& cut, std::uint32_t frame, std::span<const std::byte> message,
                          std::size_t first, std::size_t end) const noexcept {
    const double tai_seconds = static_cast<double>(read_clock_ns(CLOCK_TAI)) / ns_per_s;
    return sender.send(cut, message, first, end, [&](std::size_t packet, std::span<std::byte> room) {
      encode({topic_, frame, tai_seconds, static_cast<std::uint16_t>(packet + 1),
              static_cast<std::uint16_t>(cut.count()), static_cast<std::uint16_t>(cut.payload_bytes(packet))},
             room);
      return header_bytes;
    });
  }

  net::Sender sender;

 private:
  std::uint32_t topic_;
};

class UdpSink final : public Sink {
 public:
  UdpSink(const Endpoint& endpoint, const Mirror& mirror)
      : messages_(endpoint, mirror.actuators * sizeof(float)), host_(messages_.sender, endpoint.udp.interface) {
    if (const std::size_t bytes = host_.datagram_bytes(); bytes > 0)
      checked_cut(endpoint, mirror.actuators * sizeof(float), payload_room(bytes));
  }

  void start() override { host_.start(); }

  bool send(std::uint32_t frame, std::span<const float> command) noexcept override {
    const std::size_t datagram_bytes = host_.datagram_bytes();
    if (datagram_bytes == 0) return false;
    const net::Cut cut{command.size_bytes(), payload_room(datagram_bytes), header_bytes};
    errno = EMSGSIZE;
    const bool is_sent =
        cut.count() <= max_packets && messages_.send(cut, frame, std::as_bytes(command), 0, cut.count());
    // The watch says it better, and also knows when it is over.
    failure_.store(is_sent || errno == ENETUNREACH ? 0 : errno, std::memory_order_relaxed);
    return is_sent;
  }

  std::string alarm() override {
    std::string cause = host_.absence();
    if (const int failure = failure_; cause.empty() && failure != 0)
      cause = system_message(failure) + "; check this machine's firewall, and the link's speed and MTU";
    return cause.empty() ? "" : "commands cannot be sent: " + cause;
  }

 private:
  MessageSender messages_;
  std::atomic<int> failure_{0};  ///< The errno of the latest send.
  net::HostWatch host_;
};

class UdpCamera final : public net::PacketCamera {
 public:
  UdpCamera(const Endpoint& endpoint, const Sensor& sensor, std::size_t payload_bytes)
      : messages_(endpoint, sensor.raw_bytes()) {
    const std::size_t datagram_bytes = net::route_to(messages_.sender.address(), endpoint.udp.interface).datagram_bytes;
    if (const std::size_t most = datagram_bytes - header_bytes; payload_bytes > most) {
      throw InputError(
          fmt::format("a packet to {} has room for {} bytes, not for {}", endpoint.address, most, payload_bytes),
          "use smaller packets, or raise the link's MTU");
    }
    if (payload_bytes == 0) payload_bytes = std::min(jumbo_payload_bytes, payload_room(datagram_bytes));
    cut_ = checked_cut(endpoint, sensor.raw_bytes(), payload_bytes);
  }

  bool connect() override { return net::may_have_listener(messages_.sender.address()); }
  [[nodiscard]] net::WireFormat format() const noexcept override { return net::WireFormat::mudpi; }
  net::Cut next_cut() override { return cut_; }
  void send(const net::Cut& /*cut*/, std::uint32_t number, std::span<const std::byte> pixels, std::size_t first,
            std::size_t end) override {
    static_cast<void>(messages_.send(cut_, number, pixels, first, end));
  }
  void forward(std::span<const std::byte> datagram) override {
    static_cast<void>(messages_.sender.send_datagram(datagram));
  }

 private:
  MessageSender messages_;
  net::Cut cut_;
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

net::Listening listening_at(const Endpoint& endpoint) {
  const std::string& sender = endpoint.udp.sender;
  net::Listening listening{net::Address(endpoint.address), endpoint.udp.interface, {}, sender == "any"};
  try {
    if (!sender.empty() && sender != "any") listening.only_sender = listening.address.peer(sender);
  } catch (const InputError& error) {
    throw InputError(fmt::format(R"("sender": {})", error.what()),
                     fmt::format(R"(give the camera's {} address or name without a port, or "any")",
                                 listening.address.is_ipv4() ? "IPv4" : "IP"));
  }
  return listening;
}

}  // namespace

std::unique_ptr<Source> make_source(const Endpoint& endpoint, const Sensor& sensor, double rate_hz, const Clock& clock,
                                    const net::GpuReception& reception) {
  const net::Listening listening = listening_at(endpoint);
  auto decoder = std::make_unique<Mudpi>(sensor.raw_bytes(), endpoint.udp.topic);
  if (endpoint.udp.assembled_by == PacketPath::cpu)
    return std::make_unique<net::DatagramSource>(listening, sensor, rate_hz, std::move(decoder), clock);
  const net::GpuAssembly assembly{endpoint.udp.assembled_by, decoder->for_kernel(), reception, listening.address};
  return std::make_unique<net::GpuPacketSource>(listening, sensor, rate_hz, std::move(decoder), assembly, clock);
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
