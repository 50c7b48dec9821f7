// Lends an object to one real-time thread, which never waits for it. Its owner, on another thread, may take it back.
#pragma once

#include <atomic>

#include "rtc/base/clock.hpp"

namespace tau0 {

template <class T>
class BorrowedHandle {
 public:
  void lend(T& object) noexcept { object_ = &object; }

  /// Returns once the borrower can no longer be using it.
  void recall() noexcept {
    object_ = nullptr;
    const std::uint64_t turn = turns_;
    while (turn % 2 == 1 && turns_ == turn) nap_ns(10 * ns_per_us);
  }

  /// Real-time: calls `action` with the object. False if none is lent.
  template <class Action>
  bool use(Action action) noexcept {
    ++turns_;  // Before the load, and both in the one total order: so either `recall` sees this, or this sees null.
    T* object = object_;
    if (object != nullptr) action(*object);
    ++turns_;
    return object != nullptr;
  }

 private:
  std::atomic<T*> object_{nullptr};
  std::atomic<std::uint64_t> turns_{0};  ///< Odd during a use.
};

}  // namespace tau0
