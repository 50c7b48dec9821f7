// Tells a lock-step simulator how each frame ended, by the protocol of frame_ack.hpp. Real-time in `note`. Its own
// thread sleeps unless a simulator is connected.
#pragma once

#include <atomic>
#include <thread>

#include "rtc/realtime/transport/frame_ack.hpp"
#include "rtc/server/supervisor/slow_loops.hpp"
#include "rtc/server/supervisor/watchdog.hpp"

namespace tau0 {

class AckServer {
 public:
  /// All of these must outlive it.
  AckServer(Wiring& wiring, Watchdog& watchdog, SlowLoops& slow_loops)
      : wiring_(wiring), watchdog_(watchdog), slow_loops_(slow_loops) {}

  /// Before the transports start, so that a simulator that finds them finds this too. A frame that has not ended
  /// `timeout_ns` after the request counts as lost on the way. If the name is taken, simulators do without.
  void start(const std::string& socket_name, std::int64_t timeout_ns);
  /// Real-time: after the guard has seen the record.
  void note(const FrameRecord& record, const Delivery& delivery) noexcept;
  /// Once the last command has left.
  void stop() noexcept { thread_ = {}; }

 private:
  void serve(const FileDescriptor& client, const std::stop_token& stop);
  FrameAck wait_for(std::uint32_t frame, const std::stop_token& stop);

  Wiring& wiring_;
  Watchdog& watchdog_;
  SlowLoops& slow_loops_;
  std::int64_t timeout_ns_ = 0;
  std::atomic<FrameAck> latest_;  ///< One is enough, since the simulator sends no other frame meanwhile.
  std::atomic<bool> is_waiting_{false};
  Wakeup wakeup_;
  std::jthread thread_;
};

}  // namespace tau0
