// Brings memory into the cache while a thread waits, a little at a time so that it notices at once when the wait is
// over. Real-time.
#pragma once

#include <algorithm>
#include <array>
#include <span>

#include "rtc/base/device_code.hpp"

namespace tau0::cpu {

class Prefetcher {
 public:
  void clear() noexcept { done_ = next_ = count_ = 0; }

  [[nodiscard]] bool is_empty() const noexcept { return count_ == 0; }

  /// Of a long one, only the start is fetched.
  template <class T>
  void add(std::span<T> memory) noexcept {
    if (count_ < ranges_.size())
      ranges_[count_++] = std::as_bytes(memory).first(std::min(memory.size_bytes(), most_bytes));
  }

  /// It goes round and round: a prefetch may be dropped, and whoever shares the cache may push a line out again.
  void step() noexcept {
    if (count_ == 0) return;
    const std::span<const std::byte> range = ranges_[next_];
    for (const std::size_t end = std::min(done_ + step_bytes, range.size()); done_ < end; done_ += cache_line_bytes) {
      __builtin_prefetch(&range[done_]);  // Even a line that is to stay in the second cache gains from this hint.
    }
    if (done_ < range.size()) return;
    done_ = 0;
    next_ = (next_ + 1) % count_;
  }

 private:
  static constexpr std::size_t most_bytes = std::size_t{2} << 20;
  static constexpr std::size_t step_bytes = 4096;  // The last band may come only 50 polls after the one before.

  std::array<std::span<const std::byte>, 44> ranges_;
  std::size_t count_ = 0;
  std::size_t next_ = 0;
  std::size_t done_ = 0;  ///< Bytes of that one.
};

}  // namespace tau0::cpu
