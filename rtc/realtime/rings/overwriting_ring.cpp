#include "rtc/realtime/rings/overwriting_ring.hpp"

#include <cstring>

#include "rtc/base/host_memory.hpp"

namespace tau0 {

OverwritingRing::OverwritingRing(std::size_t entry_bytes, std::size_t capacity)
    : entry_bytes_(entry_bytes), capacity_(capacity), memory_(entry_bytes * capacity) {}

void OverwritingRing::begin() noexcept {
  begun_.store(end() + 1, std::memory_order_relaxed);
  HostMemory::fence_writes();
  next_word_ = words_of(end());
}

// Word by word, because a reader may be in this very entry.
void OverwritingRing::put(std::span<const std::byte> part) noexcept {
  std::uint64_t* to = next_word_;
  const auto put_word = [&](std::size_t at, std::size_t bytes) {
    std::uint64_t word = 0;
    std::memcpy(&word, &part[at], bytes);
    std::atomic_ref(*to++).store(word, std::memory_order_relaxed);
  };
  std::size_t at = 0;
  for (; at + ring_word_bytes <= part.size(); at += ring_word_bytes) put_word(at, ring_word_bytes);
  if (at < part.size()) put_word(at, part.size() - at);
  next_word_ = to;
}

bool OverwritingRing::read(std::uint64_t serial, std::span<std::byte> to) const noexcept {
  const auto is_kept = [&] { return begun_.load(std::memory_order_relaxed) - serial <= capacity_; };
  if (serial >= end() || !is_kept()) return false;
  std::uint64_t* from = words_of(serial);
  for (std::size_t at = 0; at < to.size(); at += ring_word_bytes) {
    const std::uint64_t word = std::atomic_ref(*from++).load(std::memory_order_relaxed);
    std::memcpy(&to[at], &word, sizeof word);
  }
  HostMemory::fence_reads();
  return is_kept();
}

}  // namespace tau0
