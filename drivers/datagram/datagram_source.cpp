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
constexpr std::size_t stale_frames_to_alarm = 8;  // A restart costs two.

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
      assembler_(ring_, rate_hz, std::move(decoder)),
      senders_(assembler_, listening_.only_sender),
      overflow_(listening_.address.is_ipv4()) {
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
    messages_[batch_size_].msg_hdr = {.msg_name = listening_.takes_any_sender ? nullptr : &buffer.sender.raw,
                                      .msg_namelen = sizeof buffer.sender.raw,
                                      .msg_iov = buffer.parts.data(),
                                      .msg_iovlen = buffer.place.empty() ? 1 : buffer.parts.size(),
                                      .msg_control = buffer.control.data(),
                                      .msg_controllen = buffer.control.size()};
  }
}

std::size_t DatagramSource::take_batch(std::size_t count) noexcept {
  const std::int64_t clock_ns = clock_.now_ns();
  const std::int64_t lead_ns = measure_wall_clock_lead_ns(last_packet_ns_);
  std::size_t cost = 0;
  for (std::size_t i = 0; i < count; ++i) {
    PacketInfo info = info_of(messages_[i].msg_hdr, last_packet_ns_, lead_ns);
    info.drops = overflow_.among(info.drops);
    cost += std::max<std::size_t>(messages_[i].msg_len, least_packet_cost);
    // A sender's silence goes by arrivals, so that a stall of this thread is none.
    take_packet(i, count, info, clock_ns - (last_packet_ns_ - info.time_ns));
  }
  if (const std::uint64_t stale = assembler_.counts()[static_cast<std::size_t>(Fault::stale)];
      stale != stale_packets_) {
    packets_per_frame_ = assembler_.packets_per_frame();
    stale_packets_ = stale;
  }
  return cost;
}

void DatagramSource::take_packet(std::size_t index, std::size_t count, const PacketInfo& info,
                                 std::int64_t arrival_ns) noexcept {
  const Buffer& buffer = buffers_[index];
  const std::span<const std::byte> datagram(buffer.staging, messages_[index].msg_len);
  if (std::exchange(last_overflow_, info.drops) != info.drops) senders_.note_overflow(arrival_ns);
  const bool is_camera = listening_.takes_any_sender || senders_.is_camera(buffer.sender);
  if (!is_camera || buffer.place.empty() || !assembler_.take_in_place(datagram, header_bytes_, buffer.place, info)) {
    // The later ones too, since this one may belong where one of them lies.
    if (!buffer.place.empty()) move_to_staging(index, count);
    if (!is_camera && !senders_.admits(buffer.sender, datagram, arrival_ns)) return;
    assembler_.take(datagram, info);
  }
  if (!listening_.takes_any_sender) senders_.note_taken(buffer.sender, arrival_ns);
}

void DatagramSource::move_to_staging(std::size_t first, std::size_t end) noexcept {
  for (Buffer& buffer : std::span(buffers_).subspan(first, end - first)) {
    std::copy(buffer.place.begin(), buffer.place.end(), buffer.staging + header_bytes_);
    buffer.place = {};
  }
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
    if (wait_for_input(socket_.get(), 0)) return;
    assembler_.note_overflow(overflow_.among(drops), is_last_check, clock_.now_ns());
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
  const std::uint32_t drops = socket_drops();
  const std::uint32_t overflow = noticed_overflow_.among(drops);
  if (overflow < drops) due[3] = "packets come with a bad UDP checksum, and are lost; check the camera and its link";
  if (overflow > 0) {
    due[2] = fmt::format("the socket buffer of {} bytes overflowed; {}", buffer_bytes_,
                         buffer_bytes_ < wanted ? enlarge : "the controller did not keep up");
  }
  std::vector<std::string> lines;
  for (std::size_t i = 0; i < due.size(); ++i) {
    if (!due.at(i).empty() && !std::exchange(has_reported_.at(i), true)) lines.push_back(due.at(i));
  }
  return lines;
}

std::string DatagramSource::alarm() {
  const std::int64_t time_ns = clock_.now_ns();
  const bool is_ignoring = keeps_ignoring(time_ns);
  if (std::string refusal = senders_.alarm(time_ns); !refusal.empty() || !is_ignoring) return refusal;
  return "packets keep being ignored, since their frame numbers are stale or far off; check that one camera sends "
         "here, and that its numbers rise";
}

bool DatagramSource::keeps_ignoring(std::int64_t now_ns) {
  const std::uint64_t stale = stale_packets_;
  if (std::exchange(stale_run_.latest, stale) != stale) stale_run_.latest_ns = now_ns;
  if (now_ns - stale_run_.latest_ns >= alarm_hold_ns) stale_run_.before = stale;
  return stale >= stale_run_.before + stale_frames_to_alarm * std::max<std::size_t>(packets_per_frame_, 1);
}

Counters DatagramSource::counters() const {
  Counters counters;
  for (std::size_t i = 0; i < fault_names.size(); ++i)
    counters.emplace_back(fault_names.at(i), assembler_.counts().at(i));
  const std::uint64_t overflow = OverflowCount(overflow_).among(socket_drops());
  const std::uint64_t missing = assembler_.missing_packets(overflow_checks_ == overflow_check_delays_ns.size());
  counters.emplace_back("socket_overflow", overflow);
  counters.emplace_back("lost_on_wire", missing - std::min(missing, overflow));
  return counters;
}

}  // namespace tau0::net
