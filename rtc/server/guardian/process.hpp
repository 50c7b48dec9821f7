// A guardian's process, from the controller's side. It has a session of its own, so that no signal to the controller's
// terminal or process group reaches it, and it inherits only what its orders name, and standard error.
#pragma once

#include "rtc/base/file_descriptor.hpp"
#include "rtc/server/guardian/orders.hpp"

namespace tau0::guardian {

class Process {
 public:
  /// Starts it on the calling thread's CPUs, and waits until it is ready. Throws Error if it does not get there.
  explicit Process(Orders orders);

  [[nodiscard]] bool has_died() const noexcept;
  /// Kills it. Without this, it parks the mirrors once the controller has ended.
  void dismiss() const noexcept;

 private:
  [[nodiscard]] bool has_spoken(int timeout_ms) const noexcept;

  FileDescriptor link_;
  pid_t id_ = -1;
};

}  // namespace tau0::guardian
