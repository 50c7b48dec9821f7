// One camera's frames on their way: it sends each packet over the real link when the simulated network would deliver
// it. Several frames may be in the fibre at once, and they do not overtake each other.
#pragma once

#include <list>

#include "drivers/datagram/packet_camera.hpp"
#include "rtc/model/system.hpp"
#include "sim/command_receiver.hpp"
#include "sim/network.hpp"

namespace tau0::sim {

class CameraPath {
 public:
  /// Throws InputError if the link cannot behave as the settings say.
  CameraPath(const System& system, std::size_t sensor, CameraLink& link, const NetworkSettings& settings,
             double readout_us);

  /// Plans the frame of this number of its own, and says whether it will come whole. The pixels are copied unless they
  /// are `lasting`.
  bool prepare(std::uint32_t frame, std::span<const std::byte> pixels, bool lasting);
  /// Its readout begins.
  void launch(std::int64_t begin_ns);
  /// Sends some of what is due. True if more is.
  bool pump(CommandReceiver& commands);

  [[nodiscard]] bool is_empty() const noexcept { return flights_.empty(); }
  /// Of the latest frame.
  [[nodiscard]] double transfer_us() const noexcept { return transfer_us_; }

 private:
  struct FrameInFlight {
    std::uint32_t frame = 0;
    std::span<const std::byte> pixels;
    std::vector<std::byte> copy;
    net::Cut cut;
    FrameTransit transit;
    std::int64_t begin_ns = 0;
    std::size_t sent = 0;  ///< Arrivals.
  };

  /// Throws InputError if the link is too slow for the frame rate.
  net::Cut next_cut();
  void send(FrameInFlight& flight, std::size_t end);

  const Sensor& sensor_;
  double rate_hz_;
  CameraLink& link_;
  net::PacketCamera* packets_;  ///< The same link, if it sends datagrams.
  std::size_t piece_bytes_;     ///< If it does not.
  Network network_;
  ReadoutTiming readout_;
  double transfer_us_ = 0;
  std::list<FrameInFlight> flights_;
  std::list<FrameInFlight> spare_;  ///< The first is the one that is prepared.
};

}  // namespace tau0::sim
