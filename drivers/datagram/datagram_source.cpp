#include "drivers/datagram/datagram_source.hpp"

#include <fmt/core.h>
#include <linux/sock_diag.h>

#include <algorithm>
#include <cstring>
#include <utility>

namespace tau0::net {
namespace {

constexpr std::size_t least_packet_cost = 512;  // The least that the kernel charges the buffer for a packet.
constexpr std::size_t staging_stride = max_datagram_bytes + cache_line_bytes;  // So that headers share no cache set.
constexpr std::array<std::int64_t, 2> overflow_check_delays_ns{200 * ns_per_us, 250 * ns_per_ms};

std::size_t wanted_buffer_bytes(std::size_t frame_bytes) {
  return std::max(4 * frame_bytes, std::size_t{4} << 20);
}

PacketInfo info_of(msghdr& message, std::int64_t now, std::int64_t wall_clock_lead_ns) noexcept {
  PacketInfo info{.time_ns = now};
  for (cmsghdr* note = CMSG_FIRSTHDR(&message); note != nullptr; note = CMSG_NXTHDR(&message, note)) {
    if (note->cmsg_type == SCM_TIMESTAMPNS) {
      timespec stamp{};
      std::memcpy(&stamp, CMSG_DATA(note), sizeof stamp);
      info.time_ns = std::min(now, to_ns(stamp) - wall_clock_lead_ns);
    } else if (note->cmsg_type == SO_RXQ_OVFL) {
      std::memcpy(&info.drops, CMSG_DATA(note), sizeof info.drops);
    }
  }
  return info;
}

/// Socket time stamps are on the wall clock. A reading that was interrupted would shift them, so it is taken again.
std::int64_t measure_wall_clock_lead_ns(std::int64_t& now) noexcept {
  for (int tries = 1;; ++tries) {
    const std::int64_t before = now_ns();
    const std::int64_t wall = read_clock_ns(CLOCK_REALTIME);
    now = now_ns();
    if (now - before < ns_per_us || tries == 3) return wall - (before + now) / 2;
  }
}

}  // namespace

DatagramSource::DatagramSource(Listening listening, const Sensor& sensor, double rate_hz,
                               std::unique_ptr<PacketDecoder> decoder, const Clock& clock)
    : clock_(clock),
      listening_(std::move(listening)),
      socket_(open_socket(listening_.address)),
      buffer_bytes_(enlarge_buffer(socket_, Direction::receive, wanted_buffer_bytes(sensor.frame_bytes()))),
      staging_(batch * staging_stride),
      memory_(FrameRing::bytes_for(sensor.frame_bytes())),
      ring_(memory_.bytes().data(), sensor.frame_bytes(), sensor.height),
      assembler_(ring_, rate_hz, std::move(decoder)) {
  set_option(socket_, SO_TIMESTAMPNS, 1);
  set_option(socket_, SO_RXQ_OVFL, 1);
  for (std::size_t i = 0; i < batch; ++i) buffers_[i].staging = &staging_.bytes()[i * staging_stride];
  lay_out_batch();
}

void DatagramSource::start() {
  bind_to(socket_, listening_.address, listening_.interface);
}

// It empties the socket, so that an engine that is behind gets the newest frame; but it takes no more than the socket
// can hold, so that a flood cannot keep it here.
void DatagramSource::poll() noexcept {
  for (std::size_t taken = 0; taken < 2 * buffer_bytes_;) {
    const int count = recvmmsg(socket_.get(), messages_.data(), batch_size_, MSG_DONTWAIT, nullptr);
    if (count <= 0) return check_for_unreported_overflow();
    const bool was_full = static_cast<unsigned>(count) == batch_size_;
    taken += take_batch(static_cast<std::size_t>(count));
    lay_out_batch();
    overflow_checks_ = 0;
    if (!was_full) return;
  }
}

// Nothing lands in the next frame's slot: an engine may be reading the frame that is still there.
void DatagramSource::lay_out_batch() noexcept {
  auto [header_bytes, stride, room] = assembler_.expected_placement();
  header_bytes_ = header_bytes;
  // A long frame's batch ends with the packet that begins the next, so that all after that one land in place.
  std::size_t staged = assembler_.packets_per_frame() > batch / 8 ? assembler_.packets_to_next_frame() : batch;
  for (batch_size_ = 0; batch_size_ < batch && (!room.empty() || staged-- > 0); ++batch_size_) {
    Buffer& buffer = buffers_[batch_size_];
    buffer.place = room.first(std::min(stride, room.size()));
    room = room.subspan(buffer.place.size());
    const std::size_t gap_end = header_bytes + buffer.place.size();
    buffer.parts = {{{buffer.staging, buffer.place.empty() ? max_datagram_bytes : header_bytes},
                     {buffer.place.data(), buffer.place.size()},
                     {buffer.staging + gap_end, max_datagram_bytes - gap_end}}};
    messages_[batch_size_].msg_hdr = {.msg_name = listening_.only_sender ? &buffer.sender : nullptr,
                                      .msg_namelen = sizeof buffer.sender,
                                      .msg_iov = buffer.parts.data(),
                                      .msg_iovlen = buffer.place.empty() ? 1 : buffer.parts.size(),
                                      .msg_control = buffer.control.data(),
                                      .msg_controllen = buffer.control.size()};
  }
}

std::size_t DatagramSource::take_batch(std::size_t count) noexcept {
  const std::int64_t lead_ns = measure_wall_clock_lead_ns(last_packet_ns_);
  std::size_t cost = 0;
  for (std::size_t i = 0; i < count; ++i) {
    const Buffer& buffer = buffers_[i];
    const std::span<const std::byte> datagram(buffer.staging, messages_[i].msg_len);
    const PacketInfo info = info_of(messages_[i].msg_hdr, last_packet_ns_, lead_ns);
    cost += std::max(datagram.size(), least_packet_cost);
    if (is_foreign(buffer)) {
      assembler_.refuse(Fault::sender);
    } else if (buffer.place.empty() || !assembler_.take_in_place(datagram, header_bytes_, buffer.place, info)) {
      // The later ones too, since this one may belong where one of them lies.
      if (!buffer.place.empty()) move_to_staging(i, count);
      assembler_.take(datagram, info);
    }
  }
  return cost;
}

void DatagramSource::move_to_staging(std::size_t first, std::size_t end) noexcept {
  for (Buffer& buffer : std::span(buffers_).subspan(first, end - first)) {
    std::copy(buffer.place.begin(), buffer.place.end(), buffer.staging + header_bytes_);
    buffer.place = {};
  }
}

bool DatagramSource::is_foreign(const Buffer& buffer) const noexcept {
  return listening_.only_sender &&
         std::memcmp(&buffer.sender.sin_addr, listening_.only_sender->host().data(), sizeof(in_addr)) != 0;
}

/// The socket is asked soon, for the current frame, and after a long silence, for whole frames behind it.
void DatagramSource::check_for_unreported_overflow() noexcept {
  if (overflow_checks_ == overflow_check_delays_ns.size() ||
      clock_.now_ns() - last_packet_ns_ < overflow_check_delays_ns[overflow_checks_])
    return;
  const bool is_last_check = overflow_checks_ + 1 == overflow_check_delays_ns.size();
  if (is_last_check || !assembler_.is_whole()) {
    // The silence may be this thread's own pause. The drops follow the current frame only if the socket is empty after.
    const std::uint32_t drops = socket_drops();
    if (!assembler_.knows_of(drops) && wait_for_input(socket_.get(), 0)) return;
    assembler_.note_overflow(drops, is_last_check, clock_.now_ns());
    lay_out_batch();
  }
  ++overflow_checks_;
}

std::uint32_t DatagramSource::socket_drops() const noexcept {
  std::array<std::uint32_t, SK_MEMINFO_VARS> figures{};
  socklen_t size = sizeof figures;
  getsockopt(socket_.get(), SOL_SOCKET, SO_MEMINFO, figures.data(), &size);
  return figures[SK_MEMINFO_DROPS];
}

std::vector<std::string> DatagramSource::take_notices() {
  const std::size_t wanted = wanted_buffer_bytes(ring_.frame_bytes());
  const std::string enlarge = fmt::format("to cure: sysctl net.core.rmem_max={}", wanted);
  std::array<std::string, std::tuple_size_v<decltype(has_reported_)>> due{assembler_.diagnosis()};
  if (buffer_bytes_ < 2 * ring_.frame_bytes()) {
    due[1] = fmt::format("the socket buffer has {} bytes, under two frames; {}", buffer_bytes_, enlarge);
  }
  if (socket_drops() > 0) {
    due[2] = fmt::format("the socket buffer of {} bytes overflowed; {}", buffer_bytes_,
                         buffer_bytes_ < wanted ? enlarge : "the controller did not keep up");
  }
  std::vector<std::string> lines;
  for (std::size_t i = 0; i < due.size(); ++i) {
    if (!due.at(i).empty() && !std::exchange(has_reported_.at(i), true)) lines.push_back(due.at(i));
  }
  return lines;
}

Counters DatagramSource::counters() const {
  Counters counters;
  for (std::size_t i = 0; i < fault_names.size(); ++i)
    counters.emplace_back(fault_names.at(i), assembler_.counts().at(i));
  const std::uint64_t overflow = socket_drops();
  const std::uint64_t missing = assembler_.missing_packets(overflow_checks_ == overflow_check_delays_ns.size());
  counters.emplace_back("socket_overflow", overflow);
  counters.emplace_back("lost_on_wire", missing - std::min(missing, overflow));
  return counters;
}

}  // namespace tau0::net
