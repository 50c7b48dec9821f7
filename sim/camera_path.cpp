#include "sim/camera_path.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "rtc/base/clock.hpp"
#include "rtc/base/error.hpp"
#include "sim/raw_frame.hpp"

namespace tau0::sim {
namespace {

constexpr std::size_t least_steps = 16;  // A camera that is behind still takes turns with the others.

}  // namespace

CameraPath::CameraPath(const System& system, std::size_t sensor, CameraLink& link, const NetworkSettings& settings,
                       double readout_us)
    : sensor_(system.sensors[sensor]),
      rate_hz_(system.rate_of(sensor)),
      link_(link),
      packets_(dynamic_cast<net::PacketCamera*>(&link)),
      piece_bytes_(settings.packet_bytes > 0 ? settings.packet_bytes
                                             : divide_up<std::size_t>(sensor_.raw_bytes(), sensor_.raw_rows())),
      network_(settings, sensor),
      readout_{sensor_.raw_rows(), readout_us} {
  if (packets_ == nullptr && settings.spoils_packets()) {
    throw InputError(fmt::format(
        "--loss, --reorder and --duplicate need udp:// or gige://, or a static RDMA sender, but sensor \"{}\" has a "
        "transport that loses nothing",
        sensor_.name));
  }
  next_cut();
}

net::Cut CameraPath::next_cut() {
  const net::Cut cut = packets_ != nullptr ? packets_->next_cut() : net::Cut{sensor_.raw_bytes(), piece_bytes_};
  transfer_us_ = network_.transfer_us(cut);
  if (transfer_us_ * rate_hz_ > 1e6) {
    throw InputError(
        fmt::format("--link-gbps: a frame of sensor \"{}\" takes {:.0f} µs on this link, but one comes every {:g} µs",
                    sensor_.name, transfer_us_, 1e6 / rate_hz_),
        R"(use a faster link, or lower "rate_hz")");
  }
  return cut;
}

bool CameraPath::prepare(std::uint32_t frame, std::span<const std::byte> pixels, bool lasting) {
  if (spare_.empty()) spare_.emplace_back();
  FrameInFlight& flight = spare_.front();
  if (sensor_.readout) {
    make_raw_frame(sensor_, pixels, frame, flight.copy);
  } else if (!lasting) {
    flight.copy.assign(pixels.begin(), pixels.end());
  }
  flight.pixels = lasting && !sensor_.readout ? pixels : flight.copy;
  flight.frame = frame;
  flight.sent = 0;
  flight.cut = next_cut();
  network_.carry(flight.cut, readout_, flight.transit);
  if (packets_ == nullptr || packets_->format() != net::WireFormat::static_rdma) return flight.transit.is_whole;
  // Its trailer is the metadata, without which a frame cannot be checked.
  return flight.transit.is_whole &&
         std::ranges::count(flight.transit.arrivals, flight.cut.count() - 1, &PacketArrival::packet) > 0;
}

void CameraPath::launch(std::int64_t begin_ns) {
  spare_.front().begin_ns = begin_ns;
  flights_.splice(flights_.end(), spare_, spare_.begin());
}

bool CameraPath::pump(CommandReceiver& commands) {
  if (flights_.empty()) return false;
  FrameInFlight& flight = flights_.front();
  const std::vector<PacketArrival>& arrivals = flight.transit.arrivals;
  const std::int64_t now = now_ns();
  const std::size_t most = std::min(arrivals.size(), flight.sent + divide_up(arrivals.size(), least_steps));
  std::size_t end = flight.sent;
  while (end < most && flight.begin_ns + arrivals[end].arrival_ns <= now) ++end;
  if (end > flight.sent) {
    if (!sensor_.is_slow()) commands.note_last_pixel(flight.frame, now - flight.transit.delay_ns);
    send(flight, end);
  }
  if (end < arrivals.size()) return end == most;
  spare_.splice(spare_.end(), flights_, flights_.begin());
  return !flights_.empty();
}

void CameraPath::send(FrameInFlight& flight, std::size_t end) {
  const std::vector<PacketArrival>& arrivals = flight.transit.arrivals;
  const std::uint32_t number = flight.frame + sensor_.frame_offset;
  if (packets_ == nullptr) {
    if (std::exchange(flight.sent, end) == 0) link_.begin(number, flight.pixels);
    return link_.advance(flight.cut.offset(end));
  }
  while (flight.sent < end) {
    const std::size_t first = arrivals[flight.sent].packet;
    std::size_t next = first;
    for (; flight.sent < end && arrivals[flight.sent].packet == next; ++flight.sent) ++next;
    packets_->send(flight.cut, number, flight.pixels, first, next);
  }
}

}  // namespace tau0::sim
