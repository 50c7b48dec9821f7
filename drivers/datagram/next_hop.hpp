// Asks Linux, over netlink, by which interface and neighbour it reaches an address. Not real-time, and it sends
// nothing.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "drivers/datagram/address.hpp"
#include "rtc/base/file_descriptor.hpp"

namespace tau0::net {

struct NextHop {
  unsigned interface = 0;
  std::string interface_name;
  bool is_link_up = true;
  bool is_broadcast = false;
  bool has_neighbour = false;  ///< False for a multicast group, and for an address of this machine.
  bool is_gateway = false;
  std::vector<std::byte> neighbour;  ///< The gateway's address, or else the host's own.
};

/// Nothing if there is no route, or if Linux does not tell. `interface` is for a multicast group.
std::optional<NextHop> next_hop_to(const Address& address, const std::string& interface);

/// Of ARP, or of IPv6's neighbour discovery.
enum class Neighbour { unknown, resolving, failed, resolved };
Neighbour neighbour_state(const NextHop& hop);

/// A socket that becomes readable when a link, a route or a neighbour changes; none if Linux does not tell.
FileDescriptor listen_for_network_changes();

}  // namespace tau0::net
