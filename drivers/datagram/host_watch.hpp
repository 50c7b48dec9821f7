// Watches, from a thread of its own, whether a sender's packets can leave for their host. Linux takes them even if
// they cannot: it queues them while ARP is unanswered, and delivers them all when the host returns.
#pragma once

#include <atomic>
#include <mutex>

#include "drivers/datagram/next_hop.hpp"
#include "drivers/datagram/sender.hpp"
#include "rtc/realtime/transport/periodic_thread.hpp"

namespace tau0::net {

class HostWatch {
 public:
  /// It looks once, and gives a host that is there a moment to answer. `interface` is for a multicast group.
  HostWatch(const Sender& sender, std::string interface);
  void start();

  /// Real-time: the most that goes unfragmented; or 0 while the host is absent, and nothing may be sent.
  [[nodiscard]] std::size_t datagram_bytes() const noexcept { return datagram_bytes_.load(std::memory_order_relaxed); }
  /// Why the host is absent, and the cure; or nothing.
  [[nodiscard]] std::string absence() const;

 private:
  void wait_for_change() const;
  void look();
  std::string obstacle_at(const NextHop& hop);
  bool is_unanswered(const NextHop& hop);
  void displace_queued_packets() const;

  const Sender& sender_;
  std::string interface_;
  Sender probes_;
  FileDescriptor changes_;
  std::string own_link_;  ///< The interface on whose network the host has answered, if any.
  bool is_probe_useless_ = false;
  bool is_resolving_ = false;
  std::atomic<std::size_t> datagram_bytes_{0};
  mutable std::mutex mutex_;
  std::string absence_;
  PeriodicThread thread_;
};

}  // namespace tau0::net
