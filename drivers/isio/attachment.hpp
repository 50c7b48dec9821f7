// Keeps a controller attached to whichever stream has a name, while other programs create, replace and remove it.
// Real-time where a method says so.
#pragma once

#include <functional>
#include <mutex>

#include "drivers/isio/stream.hpp"
#include "rtc/realtime/transport/borrowed_handle.hpp"
#include "rtc/realtime/transport/periodic_thread.hpp"

namespace tau0::isio {

/// The real-time thread may change the last two.
struct Attached {
  std::unique_ptr<Stream> stream;
  std::uint64_t count = 0;  ///< At first, what the stream had when it was attached.
  bool is_new = true;
};

class Attachment {
 public:
  /// `check` throws Error for a layout that will not do. This throws InputError as `path_of` does.
  Attachment(const std::string& name, std::function<void(const Layout&)> check);

  /// Before `start`: attaches now, if it can.
  void refresh();
  /// From now on, a thread does so.
  void start();

  /// Real-time: calls `action` with what is attached. False if nothing is.
  template <class Action>
  bool use(Action action) noexcept {
    return handle_.use(action);
  }

  /// Why nothing is attached, with the cure.
  std::string alarm();
  std::vector<std::string> take_notices() { return thread_.notices().take(); }

 private:
  void attach();

  std::string name_;
  std::string path_;
  std::function<void(const Layout&)> check_;
  Attached attached_;
  BorrowedHandle<Attached> handle_;
  std::uint64_t attachments_ = 0;
  std::mutex mutex_;
  std::string fault_;
  PeriodicThread thread_;
};

}  // namespace tau0::isio
