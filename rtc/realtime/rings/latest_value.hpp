// Hands the newest of a series of values from one thread to another, through three buffers. Real-time for the reader,
// which never waits and never frees one.
#pragma once

#include <array>
#include <atomic>
#include <utility>

namespace tau0 {

template <class Value>
class LatestValue {
 public:
  void publish(Value value) {
    values_[written_] = std::move(value);
    written_ = spare_.exchange(written_ | is_new, std::memory_order_acq_rel) & ~is_new;
  }

  /// Real-time. It stays as it is until the next call.
  const Value& read() noexcept {
    if ((spare_.load(std::memory_order_relaxed) & is_new) != 0)
      read_ = spare_.exchange(read_, std::memory_order_acq_rel) & ~is_new;
    return values_[read_];
  }

 private:
  static constexpr unsigned is_new = 4;

  std::array<Value, 3> values_{};
  unsigned written_ = 0;
  std::atomic<unsigned> spare_{1};
  unsigned read_ = 2;
};

}  // namespace tau0
