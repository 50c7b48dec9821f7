#include "drivers/datagram/reassembler.hpp"

#include <algorithm>
#include <cstring>

namespace tau0::net {

constexpr std::size_t max_payloads = std::size_t{1} << 20;

Reassembler::Reassembler(std::size_t message_bytes, bool swaps_bytes)
    : message_bytes_(message_bytes), swaps_bytes_(swaps_bytes), seen_(std::min(message_bytes, max_payloads) / 64 + 1) {}

bool Reassembler::fits(const DecodedPacket& piece) const noexcept {
  const std::size_t offset = piece.index * piece.stride;
  return piece.index < max_payloads && piece.stride > 0 && offset < message_bytes_ &&
         piece.payload.size() == std::min(piece.stride, message_bytes_ - offset);
}

void Reassembler::begin(std::span<std::byte> message) noexcept {
  std::fill_n(seen_.begin(), reach_ / 64 + 1, 0);
  message_ = message;
  in_order_ = 0;
  swapped_bytes_ = 0;
  reach_ = 0;
  is_corrupt_ = false;
}

bool Reassembler::repeats(const DecodedPacket& piece) const noexcept {
  std::size_t at = piece.index * stride_;
  if (at >= swapped_bytes_) return std::memcmp(&message_[at], piece.payload.data(), piece.payload.size()) == 0;
  for (const std::byte byte : piece.payload) {
    if (message_[at < swapped_bytes_ ? at ^ 1U : at] != byte) return false;
    ++at;
  }
  return true;
}

Fault Reassembler::add(const DecodedPacket& piece) noexcept {
  if (reach_ == 0) {
    stride_ = piece.stride;
    origin_ = piece.origin;
  }
  if (piece.stride != stride_ || piece.origin != origin_ || is_corrupt_) return Fault::inconsistent;
  std::byte* place = &message_[piece.index * stride_];
  if (has(piece.index)) {
    if (repeats(piece)) return Fault::duplicate;
    // Two exposures go under one number: a camera has restarted, or there are two. No gap may be filled from now on.
    is_corrupt_ = true;
    return Fault::inconsistent;
  }
  seen_[piece.index / 64] |= std::uint64_t{1} << piece.index % 64;
  if (piece.payload.data() != place) std::memcpy(place, piece.payload.data(), piece.payload.size());
  reach_ = std::max(reach_, piece.index + 1);
  while (has(in_order_)) ++in_order_;
  if (swaps_bytes_) {
    const std::span<std::byte> fresh = message_.first(whole_bytes() / 2 * 2).subspan(swapped_bytes_);
    for (std::size_t i = 0; i < fresh.size(); i += 2) std::swap(fresh[i], fresh[i + 1]);
    swapped_bytes_ += fresh.size();
  }
  return Fault::none;
}

std::size_t Reassembler::whole_bytes() const noexcept {
  return std::min(in_order_ * stride_, message_bytes_);
}

std::span<std::byte> Reassembler::untouched() const noexcept {
  return message_.subspan(std::min(reach_ * stride_, message_.size()));
}

}  // namespace tau0::net
