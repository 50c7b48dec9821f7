// A ring of entries of one size, from one writer to any number of readers. Real-time for the writer, which knows
// nothing of them: it overwrites the oldest entry, and a reader finds out after copying whether that happened to it.
#pragma once

#include <atomic>
#include <cstdint>
#include <span>

#include "rtc/base/device_code.hpp"
#include "rtc/base/pages.hpp"

namespace tau0 {

/// Entries, and the parts that they are written in, start at multiples of this.
constexpr std::size_t ring_word_bytes = sizeof(std::uint64_t);

class OverwritingRing {
 public:
  OverwritingRing(std::size_t entry_bytes, std::size_t capacity);

  [[nodiscard]] std::size_t entry_bytes() const noexcept { return entry_bytes_; }
  [[nodiscard]] std::size_t capacity() const noexcept { return capacity_; }
  /// The serial of the next entry. They count from 0.
  [[nodiscard]] std::uint64_t end() const noexcept { return published_.load(std::memory_order_acquire); }

  // Real-time: begin an entry, put its parts in turn, and publish it. One that is not published is begun anew.
  void begin() noexcept;
  void put(std::span<const std::byte> part) noexcept;
  void publish() noexcept { published_.store(end() + 1, std::memory_order_release); }

  /// Copies an entry, or whole words from its start. False if it has not come yet, or has been overwritten.
  [[nodiscard]] bool read(std::uint64_t serial, std::span<std::byte> to) const noexcept;

 private:
  [[nodiscard]] std::uint64_t* words_of(std::uint64_t serial) const noexcept {
    return memory_.as<std::uint64_t>() + serial % capacity_ * (entry_bytes_ / ring_word_bytes);
  }

  alignas(cache_line_bytes) std::atomic<std::uint64_t> begun_{0};
  std::atomic<std::uint64_t> published_{0};
  std::uint64_t* next_word_ = nullptr;
  std::size_t entry_bytes_;
  std::size_t capacity_;
  Pages memory_;
};

}  // namespace tau0
