#include "drivers/datagram/packet_source.hpp"

#include <fmt/format.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "drivers/datagram/frame_assembler.hpp"

namespace tau0::net {
namespace {

constexpr std::array<std::int64_t, 2> overflow_check_delays_ns{200 * ns_per_us, 250 * ns_per_ms};
constexpr std::size_t stale_frames_to_alarm = 8;  // A restart costs two.
/// How long an alarm outlasts its last packet, so that a slow sender does not make it flicker.
constexpr std::int64_t alarm_hold_ns = 2 * ns_per_s;

static_assert(sizeof(Peer) == sizeof(sockaddr_in6));

const sockaddr& address_of(const Peer& peer) noexcept {
  return reinterpret_cast<const sockaddr&>(peer);
}

std::uint64_t read_word(std::uint64_t& word) noexcept {
  return HostMemory::load_acquire(word);
}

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

Peer peer_of(const Address& address) noexcept {
  Peer peer;
  std::memcpy(peer.words.data(), address.get(), address.size());
  return peer;
}

bool has_closed(const Peer& peer) noexcept {
  return is_closed_here(address_of(peer));
}

PacketSource::PacketSource(Listening listening, std::size_t frame_bytes, const PacketDecoder& decoder,
                           const Clock& clock)
    : clock_(clock),
      decoder_(decoder),
      listening_(std::move(listening)),
      frame_bytes_(frame_bytes),
      socket_(open_socket(listening_.address)),
      buffer_bytes_(enlarge_buffer(socket_, Direction::receive, wanted_buffer_bytes(frame_bytes))),
      overflow_(listening_.address.is_ipv4()) {
  set_option(socket_, SO_TIMESTAMPNS, 1);
  set_option(socket_, SO_RXQ_OVFL, 1);
}

void PacketSource::start() {
  bind_to(socket_, listening_.address, listening_.interface);
}

AllowedSenders PacketSource::allowed_senders() const noexcept {
  return {listening_.only_sender ? peer_of(*listening_.only_sender) : Peer{}, listening_.takes_any_sender};
}

bool PacketSource::has_ignored(std::uint32_t number) const noexcept {
  return read_word(status().last_ignored) == number;
}

msghdr PacketSource::message_for(Envelope& envelope, std::span<iovec> parts) const noexcept {
  return {.msg_name = listening_.takes_any_sender ? nullptr : envelope.sender.words.data(),
          .msg_namelen = sizeof envelope.sender,
          .msg_iov = parts.data(),
          .msg_iovlen = parts.size(),
          .msg_control = envelope.control.data(),
          .msg_controllen = envelope.control.size()};
}

std::size_t PacketSource::receive(std::span<mmsghdr> messages) noexcept {
  const int count =
      recvmmsg(socket_.get(), messages.data(), static_cast<unsigned>(messages.size()), MSG_DONTWAIT, nullptr);
  if (count <= 0) return 0;
  batch_clock_ns_ = clock_.now_ns();
  wall_clock_lead_ns_ = measure_wall_clock_lead_ns(last_packet_ns_);
  overflow_checks_ = 0;
  return static_cast<std::size_t>(count);
}

Receipt PacketSource::receipt_of(msghdr& message, const Envelope& envelope) noexcept {
  PacketInfo info = info_of(message, last_packet_ns_, wall_clock_lead_ns_);
  info.drops = overflow_.among(info.drops);
  // A sender's silence goes by arrivals, so that a stall of this thread is none.
  return {info, batch_clock_ns_ - (last_packet_ns_ - info.time_ns), envelope.sender};
}

std::optional<PacketSource::Overflow> PacketSource::unreported_overflow(bool is_whole) noexcept {
  if (overflow_checks_ == overflow_check_delays_ns.size() ||
      clock_.now_ns() - last_packet_ns_ < overflow_check_delays_ns[overflow_checks_])
    return std::nullopt;
  const bool is_final = overflow_checks_ + 1 == overflow_check_delays_ns.size();
  std::optional<Overflow> overflow;
  if (is_final || !is_whole) {
    // The silence may be this thread's own pause. The drops follow the current frame only if the socket is empty after.
    const std::uint32_t drops = socket_drops();
    if (has_input()) return std::nullopt;
    overflow = {overflow_.among(drops), is_final};
  }
  ++overflow_checks_;
  return overflow;
}

std::uint32_t PacketSource::socket_drops() const noexcept {
  std::array<std::uint32_t, SK_MEMINFO_VARS> figures{};
  socklen_t size = sizeof figures;
  getsockopt(socket_.get(), SOL_SOCKET, SO_MEMINFO, figures.data(), &size);
  return figures[SK_MEMINFO_DROPS];
}

std::vector<std::string> PacketSource::take_diagnosis() {
  std::string line = FrameAssembler::explain(decoder_, read_word(status().diagnosis));
  if (line.empty() || std::exchange(has_diagnosed_, true)) return {};
  return {std::move(line)};
}

std::vector<std::string> PacketSource::take_notices() {
  const std::size_t wanted = wanted_buffer_bytes(frame_bytes_);
  const std::string enlarge = fmt::format("to cure: sysctl net.core.rmem_max={}", wanted);
  std::array<std::string, std::tuple_size_v<decltype(has_reported_)>> due;
  if (buffer_bytes_ < 2 * frame_bytes_) {
    due[0] = fmt::format("the socket buffer has {} bytes, under two frames; {}", buffer_bytes_, enlarge);
  }
  const std::uint32_t drops = socket_drops();
  const std::uint32_t overflow = noticed_overflow_.among(drops);
  if (overflow < drops) due[2] = "packets come with a bad UDP checksum, and are lost; check the camera and its link";
  if (overflow > 0) {
    due[1] = fmt::format("the socket buffer of {} bytes overflowed; {}", buffer_bytes_,
                         buffer_bytes_ < wanted ? enlarge : "the controller did not keep up");
  }
  std::vector<std::string> lines = take_diagnosis();
  for (std::size_t i = 0; i < due.size(); ++i) {
    if (!due.at(i).empty() && !std::exchange(has_reported_.at(i), true)) lines.push_back(due.at(i));
  }
  return lines;
}

std::string PacketSource::alarm() {
  const std::int64_t time_ns = clock_.now_ns();
  const bool is_ignoring = keeps_ignoring(time_ns);
  if (std::string refusal = refusal_alarm(time_ns); !refusal.empty() || !is_ignoring) return refusal;
  return "packets keep being ignored, since their frame numbers are stale or far off; check that one camera sends "
         "here, and that its numbers rise";
}

std::string PacketSource::refusal_alarm(std::int64_t now_ns) {
  StreamStatus& words = status();
  if (read_word(words.has_refusal) != 0) {
    shown_ = words.refusal;
    shown_ns_ = now_ns;
    HostMemory::store_release(words.has_refusal, 0);
  }
  if (!shown_ || now_ns - shown_ns_ >= alarm_hold_ns) return {};
  const std::string refused = Address(address_of(shown_->refused)).numeric();
  if (shown_->is_wrong_host && listening_.only_sender) {
    return fmt::format("frames from {} are refused, since the camera is {}; stop that sender, or correct the address",
                       refused, listening_.only_sender->host_text());
  }
  // The first frames of a restarted camera are no cause for an alarm.
  if (shown_->adoptions != read_word(words.adoptions) ||
      (!shown_->is_lasting && shown_->camera_packets == read_word(words.camera_packets)))
    return {};
  return fmt::format(
      "a second sender, {}, is refused, since the frames come from {}; stop the one that is not the camera", refused,
      Address(address_of(shown_->camera)).numeric());
}

bool PacketSource::keeps_ignoring(std::int64_t now_ns) {
  const std::uint64_t stale = read_word(status().counts[static_cast<std::size_t>(Fault::stale)]);
  if (std::exchange(stale_run_.latest, stale) != stale) stale_run_.latest_ns = now_ns;
  if (now_ns - stale_run_.latest_ns >= alarm_hold_ns) stale_run_.before = stale;
  return stale >=
         stale_run_.before + stale_frames_to_alarm * std::max<std::uint64_t>(read_word(status().packets_per_frame), 1);
}

Counters PacketSource::counters() const {
  Counters counters;
  for (std::size_t i = 0; i < fault_names.size(); ++i)
    counters.emplace_back(fault_names.at(i), read_word(status().counts.at(i)));
  const std::uint64_t overflow = OverflowCount(overflow_).among(socket_drops());
  const bool has_ended = overflow_checks_ == overflow_check_delays_ns.size();
  const std::uint64_t missing = read_word(has_ended ? status().missing_with_frame_in_hand : status().missing_packets);
  counters.emplace_back("socket_overflow", overflow);
  counters.emplace_back("lost_on_wire", missing - std::min(missing, overflow));
  return counters;
}

}  // namespace tau0::net
