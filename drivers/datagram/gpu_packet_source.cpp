#include "drivers/datagram/gpu_packet_source.hpp"

#include <algorithm>
#include <new>
#include <utility>

#include "rtc/base/error.hpp"

namespace tau0::net {
namespace {

constexpr std::uint32_t socket_slot_count = 128;                       // The socket's buffer holds what is behind them.
constexpr std::uint32_t socket_slot_bytes = max_datagram_bytes + 128;  // So that headers share no cache set.
constexpr std::int64_t probe_interval_ns =
    ns_per_ms;  // Or two senders at once would cost system calls for each packet.

}  // namespace

GpuPacketSource::GpuPacketSource(Listening listening, const Sensor& sensor, double rate_hz,
                                 std::unique_ptr<PacketDecoder> decoder, const GpuAssembly& assembly,
                                 const Clock& clock)
    : PacketSource(std::move(listening), sensor.raw_bytes(), *decoder, clock),
      decoder_(std::move(decoder)),
      gpu_(assembly.reception.gpu),
      port_{.rate_hz = rate_hz, .format = assembly.format, .senders = allowed_senders()} {
  if (gpu_ == nullptr) {
    throw InputError(R"("assembled_by" asks for the GPU, but this engine has no persistent kernel)",
                     R"(use --engine cuda in its default mode, or remove "assembled_by")");
  }
  std::byte* frames = gpu_->allocate_for_card(FrameRing::bytes_for(sensor.raw_bytes())).data();
  port_.ring = FrameRing(nullptr, sensor.raw_bytes(), sensor.raw_rows()).at(frames, frames, RingLocation::gpu);

  path_ = "assembled by the GPU kernel; ";
  if (const std::string obstacle = try_queue(assembly); obstacle.empty()) {
    port_.slots = queue_->slots();
    path_ += queue_->path();
  } else {
    lay_out_socket_slots();
    path_ += "a socket puts the packets into pinned host memory, since " + obstacle;
  }
  control_ = Pages(PacketPort::control_bytes(port_.slots.count));
  port_.control = control_.bytes().data();
  new (port_.control) PacketRingHeader;
}

std::string GpuPacketSource::try_queue(const GpuAssembly& assembly) {
  if (assembly.path == PacketPath::gpu_by_socket) return R"("assembled_by" is "gpu-by-socket")";
  if (!assembly.own_address) return "there is no route to the camera yet, so its network card is not known";
  if (!assembly.own_address->is_ipv4() || assembly.own_address->is_multicast())
    return "a raw-packet queue pair takes only unicast IPv4";
  try {
    queue_ = assembly.reception.open_queue(*assembly.own_address, *gpu_);
    return {};
  } catch (const Error& error) {
    return error.hint().empty() ? error.what() : error.what() + ("; to cure: " + error.hint());
  }
}

void GpuPacketSource::lay_out_socket_slots() {
  slots_ = Pages(std::size_t{socket_slot_count} * socket_slot_bytes);
  port_.slots = {slots_.bytes().data(), socket_slot_count, socket_slot_bytes};
  buffers_.resize(socket_slot_count);
  messages_.resize(socket_slot_count);
  for (std::uint32_t i = 0; i < socket_slot_count; ++i) {
    buffers_[i].slot = {port_.slots.at(i), max_datagram_bytes};
    messages_[i].msg_hdr = message_for(buffers_[i].envelope, {&buffers_[i].slot, 1});
  }
}

// With a queue, the socket only keeps the port from other programs.
void GpuPacketSource::start() {
  PacketSource::start();
  if (queue_) queue_->attach(bound_address().port());
}

// It passes on at most one ring of packets, so that a flood cannot keep it here.
void GpuPacketSource::poll() noexcept {
  const std::uint64_t consumed = HostMemory::load_acquire(port_.header().consumed);
  if (!queue_) return drain_socket(consumed);
  while (const std::size_t count = queue_->take(port_, filled_, clock())) publish(count);
  queue_->refill(consumed);
}

void GpuPacketSource::drain_socket(std::uint64_t consumed) noexcept {
  while (filled_ - consumed < socket_slot_count) {
    const std::size_t first = filled_ % socket_slot_count;
    const std::size_t room = std::min({batch, socket_slot_count - first, socket_slot_count - (filled_ - consumed)});
    const std::size_t count = receive(std::span(messages_).subspan(first, room));
    if (count == 0) {
      const std::optional<Overflow> overflow = unreported_overflow(false);
      if (!overflow || overflow->drops == 0) return;
      port_.entry(filled_) = {
          .receipt = {{.drops = overflow->drops}, clock().now_ns()},
          .kind = overflow->is_final ? PacketEntry::Kind::final_overflow : PacketEntry::Kind::overflow};
      return publish(1);
    }
    for (std::size_t i = 0; i < count; ++i) describe(filled_ + i);
    publish(count);
    if (count < room) return;
  }
}

void GpuPacketSource::describe(std::uint64_t packet) noexcept {
  mmsghdr& message = messages_[packet % socket_slot_count];
  Buffer& buffer = buffers_[packet % socket_slot_count];
  PacketEntry entry{receipt_of(message.msg_hdr, buffer.envelope), message.msg_len};
  message.msg_hdr = message_for(buffer.envelope, {&buffer.slot, 1});
  // The rules for senders may ask this, and the kernel cannot find out.
  const Peer before = std::exchange(last_sender_, entry.receipt.sender);
  if (before != last_sender_ && !before.is_none() && entry.receipt.info.time_ns >= next_probe_ns_) {
    next_probe_ns_ = entry.receipt.info.time_ns + probe_interval_ns;
    if (has_closed(before)) entry.kind = PacketEntry::Kind::after_close;
  }
  port_.entry(packet) = entry;
}

void GpuPacketSource::publish(std::size_t count) noexcept {
  HostMemory::store_release(port_.header().filled, filled_ += count);
}

std::uint64_t GpuPacketSource::activity() const noexcept {
  return HostMemory::load_acquire(status().frames_begun);
}

std::string_view GpuPacketSource::timing_method() const noexcept {
  return queue_ ? "the last look at the card's completion queue before the pixels came"
                : "stamped by the kernel on receipt";
}

std::vector<std::string> GpuPacketSource::take_notices() {
  if (!queue_) return PacketSource::take_notices();
  std::vector<std::string> lines = queue_->take_notices();
  for (std::string& line : take_diagnosis()) lines.push_back(std::move(line));
  if (has_input() && !std::exchange(has_reported_bypass_, true)) {
    lines.emplace_back(
        R"(packets for this port go past the network card's queue, and are lost; if the camera is on this machine or )"
        R"(behind another interface, set "assembled_by" to "gpu-by-socket")");
  }
  return lines;
}

std::string GpuPacketSource::alarm() {
  const std::string failure = queue_ ? queue_->alarm() : "";
  return failure.empty() ? PacketSource::alarm() : failure;
}

Counters GpuPacketSource::counters() const {
  Counters counters = PacketSource::counters();
  if (queue_) std::ranges::copy(queue_->counters(), std::back_inserter(counters));
  return counters;
}

FrameRingHeader GpuPacketSource::final_header() const {
  FrameRingHeader copy{};
  try {
    gpu_->download(std::as_writable_bytes(std::span(&copy, 1)), port_.ring.header_memory().data());
  } catch (const Error&) {
    return {};  // A GPU that has failed must not cost the report, which tells of that.
  }
  return copy;
}

}  // namespace tau0::net
