#include "drivers/datagram/datagram_source.hpp"

#include <algorithm>
#include <utility>

namespace tau0::net {
namespace {

constexpr std::size_t least_packet_cost = 512;  // The least that the kernel charges the buffer for a packet.
constexpr std::size_t staging_stride = max_datagram_bytes + cache_line_bytes;  // So that headers share no cache set.

}  // namespace

DatagramSource::DatagramSource(Listening listening, const Sensor& sensor, double rate_hz,
                               std::unique_ptr<PacketDecoder> decoder, const Clock& clock)
    : PacketSource(std::move(listening), sensor.raw_bytes(), *decoder, clock),
      staging_(batch * staging_stride),
      memory_(FrameRing::bytes_for(sensor.raw_bytes())),
      ring_(memory_.bytes().data(), sensor.raw_bytes(), sensor.raw_rows()),
      assembler_(ring_, rate_hz, std::move(decoder), allowed_senders()) {
  for (std::size_t i = 0; i < batch; ++i) buffers_[i].staging = &staging_.bytes()[i * staging_stride];
  lay_out_batch();
}

// It empties the socket, so that an engine that is behind gets the newest frame; but it takes no more than the socket
// can hold, so that a flood cannot keep it here.
void DatagramSource::poll() noexcept {
  for (std::size_t taken = 0; taken < 2 * buffer_bytes();) {
    const std::size_t count = receive(std::span(messages_).first(batch_size_));
    const bool was_full = count == batch_size_;
    if (count > 0) {
      taken += take_batch(count);
    } else if (const std::optional<Overflow> overflow = unreported_overflow(assembler_.is_whole())) {
      assembler_.note_overflow(overflow->drops, overflow->is_final, clock().now_ns());
    } else {
      return;
    }
    assembler_.update(*status_);
    lay_out_batch();
    if (!was_full) return;
  }
}

// Nothing lands in the next frame's slot: an engine may be reading the frame that is still there.
void DatagramSource::lay_out_batch() noexcept {
  auto [header_bytes, stride, room] = assembler_.expected_placement();
  header_bytes_ = header_bytes;
  // A long frame's batch ends with the packet that begins the next, so that all after that one land in place.
  const FrameAssembler::Rules& rules = assembler_.rules();
  std::size_t staged = rules.packets_per_frame() > batch / 8 ? rules.packets_to_next_frame() : batch;
  for (batch_size_ = 0; batch_size_ < batch && (!room.empty() || staged-- > 0); ++batch_size_) {
    Buffer& buffer = buffers_[batch_size_];
    buffer.place = room.first(std::min(stride, room.size()));
    room = room.subspan(buffer.place.size());
    const std::size_t gap_end = header_bytes + buffer.place.size();
    buffer.parts = {{{buffer.staging, buffer.place.empty() ? max_datagram_bytes : header_bytes},
                     {buffer.place.data(), buffer.place.size()},
                     {buffer.staging + gap_end, max_datagram_bytes - gap_end}}};
    messages_[batch_size_].msg_hdr =
        message_for(buffer.envelope, std::span(buffer.parts).first(buffer.place.empty() ? 1 : buffer.parts.size()));
  }
}

std::size_t DatagramSource::take_batch(std::size_t count) noexcept {
  std::size_t cost = 0;
  for (std::size_t i = 0; i < count; ++i) {
    const Buffer& buffer = buffers_[i];
    const Receipt receipt = receipt_of(messages_[i].msg_hdr, buffer.envelope);
    const std::span<const std::byte> datagram(buffer.staging, messages_[i].msg_len);
    cost += std::max(datagram.size(), least_packet_cost);
    if (!buffer.place.empty()) {
      if (assembler_.take_in_place_from(datagram, header_bytes_, buffer.place, receipt)) continue;
      move_to_staging(i, count);  // The later ones too, since this one may belong where one of them lies.
    }
    assembler_.take_from(datagram, receipt, has_closed);
  }
  return cost;
}

void DatagramSource::move_to_staging(std::size_t first, std::size_t end) noexcept {
  for (Buffer& buffer : std::span(buffers_).subspan(first, end - first)) {
    std::copy(buffer.place.begin(), buffer.place.end(), buffer.staging + header_bytes_);
    buffer.place = {};
  }
}

}  // namespace tau0::net
