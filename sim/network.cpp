#include "sim/network.hpp"

#include <algorithm>
#include <cmath>

#include "rtc/base/clock.hpp"

namespace tau0::sim {
namespace {

/// Ethernet's preamble, header, checksum and gap, and the IP and UDP headers.
constexpr std::size_t overhead_bytes = 8 + 14 + 4 + 12 + 20 + 8;
constexpr std::size_t most_overtaking = 4;

std::mt19937_64 seeded(std::uint64_t seed, std::size_t link) {
  std::seed_seq words{seed & UINT32_MAX, seed >> 32, std::uint64_t{link}};
  return std::mt19937_64(words);
}

double read_at_us(const net::Cut& cut, const ReadoutTiming& readout, std::size_t bytes) noexcept {
  if (bytes == 0 || readout.rows == 1) return 0;
  const std::size_t row = (bytes - 1) / (cut.message_bytes / readout.rows);
  return readout.duration_us * static_cast<double>(row) / (readout.rows - 1);
}

}  // namespace

Network::Network(const NetworkSettings& settings, std::size_t link)
    : settings_(settings), random_(seeded(settings.seed, link)) {}

// From the generator's bits, since the standard distributions differ between libraries.
double Network::draw() noexcept {
  return static_cast<double>(random_() >> 11) * 0x1p-53;
}

double Network::wire_us(std::size_t packets, std::size_t bytes) const noexcept {
  return settings_.link_gbps ? 8 * static_cast<double>(packets * overhead_bytes + bytes) / (*settings_.link_gbps * 1000)
                             : 0;
}

double Network::transfer_us(const net::Cut& cut) const noexcept {
  return wire_us(cut.count(), cut.count() * cut.header_bytes + cut.message_bytes);
}

void Network::carry(const net::Cut& cut, const ReadoutTiming& readout, FrameTransit& transit) {
  transit.arrivals.clear();
  transit.is_whole = true;
  const double flight_us =
      settings_.fibre_km * fibre_us_per_km + (settings_.jitter_us > 0 ? draw() * settings_.jitter_us : 0);
  double sent_us = 0;
  for (std::size_t packet = 0, count = cut.count(); packet < count; ++packet) {
    sent_us = std::max(sent_us, read_at_us(cut, readout, cut.offset(packet + 1))) +
              wire_us(1, cut.header_bytes + cut.payload_bytes(packet));
    if (happens(settings_.loss)) {
      transit.is_whole = transit.is_whole && cut.payload_bytes(packet) == 0;
      continue;
    }
    const PacketArrival arrival{static_cast<std::int64_t>(std::ceil((sent_us + flight_us) * ns_per_us)), packet};
    transit.arrivals.push_back(arrival);
    if (happens(settings_.duplicate)) transit.arrivals.push_back(arrival);
  }
  transit.delay_ns = std::llround((sent_us + flight_us - read_at_us(cut, readout, cut.message_bytes)) * ns_per_us);
  hold_back(transit.arrivals);
}

// A packet that is held back arrives just behind the last one that overtakes it, so none comes before its time.
void Network::hold_back(std::vector<PacketArrival>& arrivals) noexcept {
  for (auto at = arrivals.end(); at != arrivals.begin();) {
    --at;
    if (!happens(settings_.reorder)) continue;
    const auto overtakers =
        std::min(static_cast<std::ptrdiff_t>(1 + random_() % most_overtaking), arrivals.end() - at - 1);
    at->arrival_ns = at[overtakers].arrival_ns;
    std::rotate(at, at + 1, at + overtakers + 1);
  }
}

}  // namespace tau0::sim
