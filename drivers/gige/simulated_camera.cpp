// The camera's end of gige://, for the simulator. A thread of its own answers the control channel, as in a real one.
#include <netinet/in.h>

#include <mutex>
#include <thread>

#include "drivers/datagram/packet_camera.hpp"
#include "drivers/gige/camera_registers.hpp"
#include "drivers/gige/gige.hpp"
#include "drivers/gige/gvcp.hpp"
#include "rtc/base/clock.hpp"

namespace tau0::gige {
namespace {

constexpr std::size_t ip_and_udp_bytes = 28;

class SimulatedCamera final : public net::PacketCamera {
 public:
  SimulatedCamera(const Endpoint& endpoint, const Sensor& sensor, std::size_t payload_bytes)
      : address_(endpoint.address, control_port),
        control_(net::open_socket(address_)),
        frame_bytes_(sensor.raw_bytes()),
        most_payload_bytes_(payload_bytes > 0 ? payload_bytes : net::max_datagram_bytes),
        swapped_(endpoint.camera.is_big_endian && sensor.pixel_type == PixelType::u16 ? frame_bytes_ : 0),
        registers_(sensor) {
    net::bind_to(control_, address_);
    server_ = std::jthread([this](const std::stop_token& stop) { serve(stop); });
  }

  bool connect() override {
    const std::optional<Stream> stream = [&] {
      const std::scoped_lock lock(mutex_);
      return registers_.stream(now_ns());
    }();
    if (!stream || !stream->goes_to(stream_)) sender_.reset();
    if (!stream) return false;
    stream_ = *stream;
    if (!sender_) {
      sender_.emplace(net::Address::ipv4(stream_.host, stream_.port), frame_bytes_);
      net::bind_to(sender_->socket(), address_.with_port(0));
    }
    return true;
  }

  bool is_streaming() override { return connect(); }
  [[nodiscard]] net::WireFormat format() const noexcept override { return net::WireFormat::gvsp; }

  net::Cut next_cut() override {
    connect();
    const std::size_t room = (stream_.packet_bytes - ip_and_udp_bytes - extended_header_bytes) / 4 * 4;
    return {frame_bytes_, std::min(room, most_payload_bytes_), extended_header_bytes, true};
  }

  void send(const net::Cut& cut, std::uint32_t number, std::span<const std::byte> pixels, std::size_t first,
            std::size_t end) override {
    if (!sender_) return;
    if (!swapped_.empty()) {
      for (std::size_t i = cut.offset(first); i < cut.offset(end); ++i) swapped_[i] = pixels[i ^ 1U];
      pixels = swapped_;
    }
    static_cast<void>(sender_->send(cut, pixels, first, end, [&](std::size_t packet, std::span<std::byte> room) {
      return encode(cut, stream_.image, number, packet, room);
    }));
  }

  void forward(std::span<const std::byte> datagram) override {
    if (sender_) static_cast<void>(sender_->send_datagram(datagram));
  }

 private:
  void serve(const std::stop_token& stop) {
    std::array<std::byte, 1024> request{};
    while (!stop.stop_requested()) {
      if (!net::wait_for_input(control_.get(), 50)) continue;
      sockaddr_in from{};
      socklen_t from_bytes = sizeof from;
      auto* generic = reinterpret_cast<sockaddr*>(&from);
      const ssize_t size = recvfrom(control_.get(), request.data(), request.size(), MSG_DONTWAIT, generic, &from_bytes);
      if (size < 0) continue;
      const std::scoped_lock lock(mutex_);
      const std::vector<std::byte> reply =
          registers_.answer(std::span(request).first(static_cast<std::size_t>(size)),
                            std::uint64_t{from.sin_addr.s_addr} << 16 | from.sin_port, now_ns());
      if (!reply.empty()) sendto(control_.get(), reply.data(), reply.size(), MSG_DONTWAIT, generic, from_bytes);
    }
  }

  net::Address address_;
  FileDescriptor control_;
  std::size_t frame_bytes_;
  std::size_t most_payload_bytes_;
  std::vector<std::byte> swapped_;  ///< Empty unless the camera is big-endian.
  Stream stream_{.packet_bytes = UINT16_MAX};
  std::optional<net::Sender> sender_;  ///< While the camera streams.
  std::mutex mutex_;
  CameraRegisters registers_;
  std::jthread server_;
};

}  // namespace

std::unique_ptr<CameraLink> make_camera(const Endpoint& endpoint, const Sensor& sensor, std::size_t payload_bytes) {
  return std::make_unique<SimulatedCamera>(endpoint, sensor, payload_bytes);
}

}  // namespace tau0::gige
