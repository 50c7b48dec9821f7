// The link from a camera to the controller, as arithmetic: when each of a frame's packets arrives, and in what order.
// It has no clock, and the same seed gives the same fate to every packet on any machine.
#pragma once

#include <cstdint>
#include <optional>
#include <random>
#include <vector>

#include "drivers/datagram/sender.hpp"

namespace tau0::sim {

constexpr double fibre_us_per_km = 4.9;

struct NetworkSettings {
  std::optional<double> link_gbps;  ///< Without one, a packet takes no time.
  double fibre_km = 0;
  std::size_t packet_bytes = 0;  ///< Of a payload; 0 leaves it to the transport.
  // The chances for each packet.
  double loss = 0;
  double reorder = 0;
  double duplicate = 0;
  double jitter_us = 0;  ///< Each frame is delayed by a further time, drawn evenly up to this.
  std::uint64_t seed = 1;

  [[nodiscard]] bool spoils_packets() const noexcept { return loss > 0 || reorder > 0 || duplicate > 0; }
  [[nodiscard]] bool is_ideal() const noexcept {
    return !link_gbps && fibre_km == 0 && jitter_us == 0 && !spoils_packets();
  }
};

/// The first row is read at the start, and the last at the end.
struct ReadoutTiming {
  std::uint32_t rows = 1;
  double duration_us = 0;
};

struct PacketArrival {
  std::int64_t arrival_ns = 0;  ///< From the start of the readout.
  std::size_t packet = 0;

  bool operator==(const PacketArrival&) const = default;
};

struct FrameTransit {
  std::vector<PacketArrival> arrivals;  ///< In order of arrival.
  std::int64_t delay_ns = 0;            ///< From the end of the readout to the last packet, lost or not.
  bool is_whole = true;                 ///< No payload is lost.
};

class Network {
 public:
  /// Links that have different numbers draw different chances.
  Network(const NetworkSettings& settings, std::size_t link);

  /// How long a frame occupies the link.
  [[nodiscard]] double transfer_us(const net::Cut& cut) const noexcept;
  /// For the next frame. It reuses the transit's memory.
  void carry(const net::Cut& cut, const ReadoutTiming& readout, FrameTransit& transit);

 private:
  [[nodiscard]] double wire_us(std::size_t packets, std::size_t bytes) const noexcept;
  /// From 0 to below 1.
  double draw() noexcept;
  bool happens(double chance) noexcept { return chance > 0 && draw() < chance; }
  void hold_back(std::vector<PacketArrival>& arrivals) noexcept;

  NetworkSettings settings_;
  std::mt19937_64 random_;
};

}  // namespace tau0::sim
