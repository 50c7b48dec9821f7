#include "drivers/datagram/frame_assembler.hpp"

#include <algorithm>
#include <utility>

namespace tau0::net {
namespace {

constexpr std::uint32_t mismatches_to_report = 4;  // A stray or two say nothing of the camera.
constexpr int detail_bits = 56;
constexpr std::int32_t trusted_jump = 2;
constexpr std::int32_t confirmation_reach = 16;
constexpr std::size_t most_datagram_bytes = 65536;

constexpr std::size_t position(DecodedPacket::Kind kind) noexcept {
  return static_cast<std::size_t>(kind);
}

}  // namespace

FrameAssembler::FrameAssembler(FrameRing ring, double rate_hz, std::unique_ptr<PacketDecoder> decoder)
    : decoder_(std::move(decoder)),
      frame_bytes_(ring.frame_bytes()),
      writer_(ring, rate_hz),
      reassembler_(frame_bytes_, decoder_->is_big_endian()) {
  unconfirmed_.datagram.reserve(most_datagram_bytes);
}

Fault FrameAssembler::decode(std::span<const std::byte> datagram, DecodedPacket& piece) const noexcept {
  const Fault fault = decoder_->decode(datagram, piece);
  const bool is_outside =
      fault == Fault::none && piece.kind == DecodedPacket::Kind::payload && !reassembler_.fits(piece);
  return is_outside ? Fault::frame_size : fault;
}

std::optional<std::uint32_t> FrameAssembler::frame_of(std::span<const std::byte> datagram) const noexcept {
  DecodedPacket piece;
  return decode(datagram, piece) == Fault::none ? std::optional(piece.frame) : std::nullopt;
}

// A stray that was believed would make the real frames up to its number look stale. So a packet that jumps ahead is
// kept aside, and counts as a stray unless the next one bears it out.
Fault FrameAssembler::take(std::span<const std::byte> datagram, const PacketInfo& info) noexcept {
  decoder_->arrive(datagram, info.time_ns);
  DecodedPacket piece;
  const bool jumps = decode(datagram, piece) == Fault::none && writer_.current().epoch != 0 &&
                     frames_between(writer_.current().number, piece.frame) > trusted_jump;
  if (!jumps) return take_confirmed(datagram, info);
  const std::int32_t step = frames_between(unconfirmed_.frame, piece.frame);
  if (!unconfirmed_.datagram.empty() && step >= 0 && step <= confirmation_reach &&
      !std::ranges::equal(datagram, unconfirmed_.datagram)) {
    --counts_[static_cast<std::size_t>(Fault::stale)];
    take_confirmed(unconfirmed_.datagram, unconfirmed_.info);
    unconfirmed_.datagram.clear();
  } else if (piece.payload.size() < frame_bytes_ && info.drops == drops_ && datagram.size() <= most_datagram_bytes) {
    unconfirmed_.datagram.assign(datagram.begin(), datagram.end());
    unconfirmed_.frame = piece.frame;
    unconfirmed_.info = info;
    refuse(Fault::stale);
    last_taken_ = {piece.frame, Fault::stale};
    return Fault::stale;
  }
  return take_confirmed(datagram, info);
}

Fault FrameAssembler::take_confirmed(std::span<const std::byte> datagram, const PacketInfo& info) noexcept {
  DecodedPacket piece;
  Fault fault = decode(datagram, piece);
  if (fault == Fault::none) fault = admit(piece, info);
  if (fault == Fault::none && piece.kind == DecodedPacket::Kind::payload)
    header_bytes_ = static_cast<std::size_t>(piece.payload.data() - datagram.data());
  return conclude(piece, fault);
}

ExpectedPlacement FrameAssembler::expected_placement() const noexcept {
  if (reassembler_.stride() == 0) return {};
  return {header_bytes_, reassembler_.stride(), reassembler_.untouched()};
}

bool FrameAssembler::take_in_place(std::span<const std::byte> datagram, std::size_t header_bytes,
                                   std::span<const std::byte> place, const PacketInfo& info) noexcept {
  decoder_->arrive(datagram, info.time_ns);
  DecodedPacket piece;
  if (decode(datagram, piece) != Fault::none || piece.kind != DecodedPacket::Kind::payload ||
      !writer_.is_on(piece.frame))
    return false;
  if (piece.payload.data() != datagram.data() + header_bytes || piece.payload.size() != place.size() ||
      &writer_.pixels()[piece.index * piece.stride] != place.data()) {
    return false;
  }
  piece.payload = place;
  conclude(piece, admit(piece, info));
  return true;
}

Fault FrameAssembler::admit(const DecodedPacket& piece, const PacketInfo& info) noexcept {
  // The mark comes first, since an engine may judge the frames before this one as soon as it has begun.
  if (info.drops != drops_) writer_.mark_overrun(piece.frame);
  if (!writer_.is_on(piece.frame) && !begin_frame(piece.frame, info.time_ns)) {
    note_ignored(piece.frame);
    return Fault::stale;
  }
  drops_ = info.drops;
  if (piece.kind != DecodedPacket::Kind::payload) {
    return std::exchange(has_kind_[position(piece.kind)], true) ? Fault::duplicate : Fault::none;
  }
  const Fault fault = reassembler_.add(piece);
  if (fault == Fault::none) writer_.publish(reassembler_.whole_bytes(), info.time_ns);
  return fault;
}

Fault FrameAssembler::conclude(const DecodedPacket& piece, Fault fault) noexcept {
  ++counts_[static_cast<std::size_t>(fault)];
  last_taken_ = {piece.frame, fault, piece.kind == DecodedPacket::Kind::payload};
  decoder_->note(piece, fault);
  if (fault == Fault::none) {
    ++received_;
    unconfirmed_.datagram.clear();
    if (is_whole() && std::exchange(mismatches_, 0) > 0) diagnosis_.store(0, std::memory_order_relaxed);
  } else if (is_malformed(fault) && ++mismatches_ == mismatches_to_report) {
    diagnosis_.store(std::uint64_t{static_cast<std::uint8_t>(fault)} << detail_bits | piece.detail,
                     std::memory_order_relaxed);
  }
  return fault;
}

bool FrameAssembler::begin_frame(std::uint32_t number, std::int64_t time_ns) noexcept {
  const Progress left = writer_.current();
  if (!writer_.begin(number, time_ns)) return false;
  if (has_ignored(number)) last_ignored_ = UINT64_MAX;  // That was another sender's frame.
  leave_frame(left);
  return true;
}

void FrameAssembler::pass_over(std::span<const std::uint32_t> numbers, std::int64_t time_ns) noexcept {
  for (const std::uint32_t number : numbers) begin_frame(number, time_ns);
}

void FrameAssembler::leave_frame(const Progress& left) noexcept {
  const Progress now = writer_.current();
  missing_ = missing_packets(true);
  if (now.epoch == left.epoch)
    missing_ += static_cast<std::size_t>(frames_between(left.number, now.number) - 1) * packets_per_frame();
  was_joined_ = now.epoch != left.epoch;
  reassembler_.begin(writer_.pixels());
  has_kind_ = {};
  received_ = 0;
}

void FrameAssembler::note_overflow(std::uint32_t drops, bool whole_frames_too, std::int64_t now_ns) noexcept {
  const std::size_t per_frame = packets_per_frame();
  if (per_frame == 0 || drops == drops_) return;
  const Progress left = writer_.current();
  writer_.mark_overrun(left.number);
  const std::size_t passed = has_kind_[position(DecodedPacket::Kind::trailer)]
                                 ? per_frame
                                 : reassembler_.reach() + (decoder_->is_framed() ? 1 : 0);
  const auto lost_frames = static_cast<std::uint32_t>((passed + (drops - drops_) - 1) / per_frame);
  if (!whole_frames_too || lost_frames == 0) return;
  drops_ = drops;
  writer_.begin_lost(left.number + lost_frames, now_ns);
  leave_frame(left);
}

std::size_t FrameAssembler::packets_per_frame() const noexcept {
  if (reassembler_.stride() == 0) return 0;
  return divide_up(frame_bytes_, reassembler_.stride()) + (decoder_->is_framed() ? 2 : 0);
}

std::size_t FrameAssembler::packets_to_next_frame() const noexcept {
  return decoder_->is_framed() && !has_kind_[position(DecodedPacket::Kind::trailer)] ? 2 : 1;
}

std::uint64_t FrameAssembler::missing_packets(bool with_frame_in_hand) const noexcept {
  const std::size_t due = with_frame_in_hand && !was_joined_ ? packets_per_frame() : 0;
  return missing_ + due - std::min(due, received_);
}

std::string FrameAssembler::diagnosis() const {
  const std::uint64_t word = diagnosis_.load(std::memory_order_relaxed);
  if (word == 0) return {};
  return decoder_->explain(static_cast<Fault>(word >> detail_bits), word & ((std::uint64_t{1} << detail_bits) - 1));
}

}  // namespace tau0::net
