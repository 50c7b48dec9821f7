#include "rtc/server/supervisor/ack_server.hpp"

#include <sys/socket.h>

namespace tau0 {

static_assert(std::atomic<FrameAck>::is_always_lock_free);

void AckServer::start(const std::string& socket_name, std::int64_t timeout_ns) {
  timeout_ns_ = timeout_ns;
  thread_ = std::jthread([this, listener = listen_for_acks(socket_name)](const std::stop_token& stop) {
    const std::stop_callback interrupt(stop, [&] { shutdown(listener.get(), SHUT_RDWR); });
    while (const FileDescriptor client{accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC)}) {
      if (!is_own_user(client)) continue;
      slow_loops_.set_stepped(true);
      serve(client, stop);
      slow_loops_.set_stepped(false);
    }
  });
}

void AckServer::note(const FrameRecord& record, const Delivery& delivery) noexcept {
  const Outcome outcome = record.verdict.outcome;
  latest_.store({record.frame + record.count - 1, outcome, true, outcome == Outcome::sent && !delivery.failed},
                std::memory_order_release);
  if (is_waiting_.load(std::memory_order_relaxed)) wakeup_.post();
}

void AckServer::serve(const FileDescriptor& client, const std::stop_token& stop) {
  const std::stop_callback interrupt(stop, [&] { shutdown(client.get(), SHUT_RD); });
  for (std::uint32_t frame = 0; recv(client.get(), &frame, sizeof frame, 0) == sizeof frame;) {
    is_waiting_ = true;
    wiring_.note_all_sent(frame);
    const FrameAck ack = wait_for(frame, stop);
    is_waiting_ = false;
    if (!ack.has_ended && stop.stop_requested()) return;
    // What this frame has set off, such as a guard that opens the loop, then holds from the very next one.
    watchdog_.check();
    slow_loops_.step();
    send(client.get(), &ack, sizeof ack, MSG_DONTWAIT | MSG_NOSIGNAL);
  }
}

FrameAck AckServer::wait_for(std::uint32_t frame, const std::stop_token& stop) {
  for (WakingTime waited(wiring_.clock());; wakeup_.wait(ns_per_ms)) {
    const bool is_last_try = stop.stop_requested() || wiring_.has_ignored(frame) || waited.add_ns() > timeout_ns_;
    const FrameAck latest = latest_.exchange({}, std::memory_order_acquire);
    if (latest.has_ended && latest.frame == frame) return latest;
    if (is_last_try) return {frame};
  }
}

}  // namespace tau0
