#include "drivers/datagram/host_watch.hpp"

#include <fmt/format.h>
#include <linux/sockios.h>
#include <sys/ioctl.h>

#include <cerrno>
#include <utility>

#include "rtc/base/clock.hpp"
#include "rtc/base/error.hpp"

namespace tau0::net {
namespace {

constexpr std::uint16_t discard_port = 9;
constexpr int look_interval_ms = 50;  // Linux announces most changes, but not all.
constexpr std::int64_t first_answer_ns = 200 * ns_per_ms;
constexpr int most_displacing_probes = 4096;

}  // namespace

HostWatch::HostWatch(const Sender& sender, std::string interface)
    : sender_(sender), interface_(std::move(interface)), probes_(sender.address().with_port(discard_port), 0) {
  if (!sender.address().is_loopback()) changes_ = listen_for_network_changes();
  if (const auto hop = next_hop_to(sender.address(), interface_); hop && hop->is_broadcast) {
    throw InputError(fmt::format("{} is a broadcast address", sender.address().text()),
                     "name one host, or a multicast group");
  }
  look();
  for (const std::int64_t end_ns = now_ns() + first_answer_ns; is_resolving_ && now_ns() < end_ns; look())
    wait_for_change();
}

void HostWatch::start() {
  if (sender_.address().is_loopback() && datagram_bytes() > 0) return;
  thread_.start(std::chrono::milliseconds(1), [this] {
    wait_for_change();
    look();
  });
}

std::string HostWatch::absence() const {
  const std::scoped_lock lock(mutex_);
  return absence_;
}

void HostWatch::wait_for_change() const {
  wait_for_input(changes_.get(), look_interval_ms);
  while (recv(changes_.get(), nullptr, 0, MSG_DONTWAIT | MSG_TRUNC) > 0) continue;
}

void HostWatch::look() {
  is_resolving_ = false;
  const std::optional<NextHop> hop = next_hop_to(sender_.address(), interface_);
  std::string absence = hop ? obstacle_at(*hop) : "";
  std::size_t bytes = 0;
  try {
    if (absence.empty()) bytes = route_to(sender_.address(), interface_).datagram_bytes;
  } catch (const InputError& error) {
    absence = fmt::format("{}; {}", error.what(), error.hint());
  }
  datagram_bytes_ = bytes;
  if (bytes == 0 && hop && hop->has_neighbour && neighbour_state(*hop) == Neighbour::resolving)
    displace_queued_packets();
  const std::scoped_lock lock(mutex_);
  absence_ = absence;
}

std::string HostWatch::obstacle_at(const NextHop& hop) {
  if (!hop.is_link_up) return fmt::format("the link of {} is down; check the cable and the power", hop.interface_name);
  if (!hop.has_neighbour) return {};
  // A default route takes the packets of a network that has gone.
  if (hop.is_gateway && !own_link_.empty()) {
    return fmt::format("its host was on {0}, but the route now leads to a gateway; check the link and address of {0}",
                       own_link_);
  }
  if (is_unanswered(hop)) {
    return fmt::format("{} does not answer on {}; check its address, cable and power",
                       hop.is_gateway ? "the gateway to its host" : "its host", hop.interface_name);
  }
  if (!hop.is_gateway) own_link_ = hop.interface_name;
  return {};
}

// Linux asks for a neighbour only when it has a packet for it. An empty one to the discard port may come late.
bool HostWatch::is_unanswered(const NextHop& hop) {
  Neighbour state = neighbour_state(hop);
  if (state == Neighbour::failed || (state == Neighbour::unknown && !is_probe_useless_)) {
    // If a firewall of this machine stops the probe, only the sender's own packets can make Linux ask.
    if (!probes_.send_datagram({}) && errno == EPERM) return false;
    state = neighbour_state(hop);
  }
  is_probe_useless_ = state == Neighbour::unknown;  // The link has no neighbours, as a tunnel has none.
  is_resolving_ = state == Neighbour::resolving;
  return is_resolving_ || state == Neighbour::failed;
}

// Some were sent before the absence was seen. No call takes them back, but the neighbour's queue drops its oldest.
void HostWatch::displace_queued_packets() const {
  for (int count = 0; count < most_displacing_probes; ++count) {
    int queued_bytes = 0;
    ioctl(sender_.socket().get(), SIOCOUTQ, &queued_bytes);
    if (queued_bytes == 0 || !probes_.send_datagram({})) return;
  }
}

}  // namespace tau0::net
