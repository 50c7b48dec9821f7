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
  void clear() noexcept {
    done_ = next_ = count_ = 0;
    later_ = {};
    is_round_done_ = false;
  }

  [[nodiscard]] bool is_empty() const noexcept { return count_ == 0; }

  /// Of a long one, only the start is fetched.
  template <class T>
  void add(std::span<T> memory) noexcept {
    if (count_ < ranges_.size())
      ranges_[count_++] = std::as_bytes(memory).first(std::min(memory.size_bytes(), most_bytes));
  }

  /// For what is needed only after further waits. It takes the time that is left once all else has been fetched, and
  /// goes on from where the wait before left it.
  void keep_warm(std::span<const std::byte> memory) noexcept {
    later_ = memory.first(std::min(memory.size(), most_later_bytes));
  }

  /// It goes round and round: a prefetch may be dropped, and whoever shares the cache may push a line out again.
  void step() noexcept {
    if (count_ == 0) return;
    if (is_round_done_ && !later_.empty()) return static_cast<void>(fetch_some(later_, later_done_));
    if (!fetch_some(ranges_[next_], done_)) return;
    next_ = (next_ + 1) % count_;
    is_round_done_ = next_ == 0;
  }

 private:
  /// True at the range's end, from where it starts again.
  static bool fetch_some(std::span<const std::byte> range, std::size_t& done) noexcept {
    for (const std::size_t end = std::min(done + step_bytes, range.size()); done < end; done += cache_line_bytes) {
      __builtin_prefetch(&range[done]);  // Even a line that is to stay in the second cache gains from this hint.
    }
    if (done < range.size()) return false;
    done = 0;
    return true;
  }

  static constexpr std::size_t most_later_bytes = std::size_t{8} << 20;
  static constexpr std::size_t most_bytes = std::size_t{2} << 20;
  static constexpr std::size_t step_bytes = 4096;  // The last band may come only 50 polls after the one before.

  std::array<std::span<const std::byte>, 44> ranges_;
  std::size_t count_ = 0;
  std::size_t next_ = 0;
  std::size_t done_ = 0;  ///< Bytes of that one.
  bool is_round_done_ = false;
  std::span<const std::byte> later_;
  std::size_t later_done_ = 0;
};

}  // namespace tau0::cpu
