// Ordered access, from the processor, to words that another thread, process or device also uses. The words are plain
// integers so that their layout is the same everywhere; the GPU kernel has a counterpart of this type.
#pragma once

#include <atomic>
#include <cstdint>

namespace tau0 {

struct HostMemory {
  static std::uint64_t load_acquire(std::uint64_t& word) noexcept {
    return std::atomic_ref(word).load(std::memory_order_acquire);
  }
  static void store_release(std::uint64_t& word, std::uint64_t value) noexcept {
    std::atomic_ref(word).store(value, std::memory_order_release);
  }
  /// Keeps every earlier read before every later one.
  static void fence_reads() noexcept { std::atomic_thread_fence(std::memory_order_acquire); }
  /// Keeps every earlier write before every later one.
  static void fence_writes() noexcept { std::atomic_thread_fence(std::memory_order_release); }
};

}  // namespace tau0
