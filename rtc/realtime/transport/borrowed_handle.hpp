// Lends an object to one thread, while its owner on another may take it back. Real-time for the borrower, which never
// waits.
#pragma once

#include <atomic>

#include "rtc/base/clock.hpp"

namespace tau0 {

template <class T>
class BorrowedHandle {
 public:
  void lend(T& object) noexcept { object_ = &object; }

  /// Returns once the borrower can no longer be using it; or false, if it still is after two seconds.
  [[nodiscard]] bool recall(const Clock& clock) noexcept {
    object_ = nullptr;
    const std::uint64_t use_count = uses_;
    for (WakingTime waited(clock); use_count % 2 == 1 && uses_ == use_count; nap_ns(10 * ns_per_us)) {
      if (waited.add_ns() > 2 * ns_per_s) return false;
    }
    return true;
  }

  /// For a borrower whose action cannot block: returns once it can no longer be using it.
  void recall() noexcept {
    while (!recall(Clock::system())) continue;
  }

  /// Real-time: calls `action` with the object. False if none is lent.
  template <class Action>
  bool use(Action action) noexcept {
    ++uses_;  // Before the load, and both in the one total order: so either `recall` sees this, or this sees null.
    T* object = object_;
    if (object != nullptr) action(*object);
    ++uses_;
    return object != nullptr;
  }

 private:
  std::atomic<T*> object_{nullptr};
  std::atomic<std::uint64_t> uses_{0};  ///< Odd during a use.
};

}  // namespace tau0
