#include "drivers/datagram/next_hop.hpp"

#include <linux/neighbour.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <netinet/in.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <map>

namespace tau0::net {
namespace {

using Bytes = std::vector<std::byte>;

template <class T>
Bytes bytes_of(const T& value) {
  const auto bytes = std::as_bytes(std::span(&value, 1));
  return {bytes.begin(), bytes.end()};
}

/// Zeros stand in for bytes that are missing.
template <class T>
T value_in(std::span<const std::byte> bytes) {
  T value{};
  std::ranges::copy(bytes.first(std::min(sizeof value, bytes.size())), reinterpret_cast<std::byte*>(&value));
  return value;
}

template <class Header>
struct NetlinkMessage {
  Header header{};
  std::map<std::uint16_t, Bytes> attributes;
};

FileDescriptor open_netlink() {
  return FileDescriptor(socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_ROUTE));
}

/// Nothing if the answer is an error. Each attribute of the question has a multiple of four bytes.
template <class Header>
std::optional<NetlinkMessage<Header>> ask_kernel(std::uint16_t type, const NetlinkMessage<Header>& question) {
  Bytes bytes(sizeof(nlmsghdr));
  const auto append = [&](const Bytes& more) { std::ranges::copy(more, std::back_inserter(bytes)); };
  append(bytes_of(question.header));
  for (const auto& [kind, value] : question.attributes) {
    append(bytes_of(rtattr{static_cast<std::uint16_t>(sizeof(rtattr) + value.size()), kind}));
    append(value);
  }
  const nlmsghdr head{static_cast<std::uint32_t>(bytes.size()), type, NLM_F_REQUEST};
  std::memcpy(bytes.data(), &head, sizeof head);
  const FileDescriptor link = open_netlink();
  if (send(link.get(), bytes.data(), bytes.size(), 0) < 0) return std::nullopt;

  bytes.resize(8192);
  const ssize_t size = recv(link.get(), bytes.data(), bytes.size(), 0);  // The kernel has answered within the send.
  if (size < static_cast<ssize_t>(sizeof head + sizeof(Header)) || value_in<nlmsghdr>(bytes).nlmsg_type == NLMSG_ERROR)
    return std::nullopt;
  auto rest = std::span(bytes).first(static_cast<std::size_t>(size)).subspan(sizeof head);
  NetlinkMessage<Header> answer{value_in<Header>(rest)};
  for (rest = rest.subspan(sizeof(Header)); !rest.empty();) {
    const auto attribute = value_in<rtattr>(rest);
    if (attribute.rta_len < sizeof attribute || attribute.rta_len > rest.size()) break;
    answer.attributes[attribute.rta_type].assign(rest.begin() + sizeof attribute, rest.begin() + attribute.rta_len);
    rest = rest.subspan(std::min<std::size_t>(RTA_ALIGN(attribute.rta_len), rest.size()));
  }
  return answer;
}

std::uint8_t family_of(const Bytes& host) {
  return host.size() == sizeof(in_addr) ? AF_INET : AF_INET6;
}

void describe_link(NextHop& hop) {
  ifreq request{.ifr_ifru = {.ifru_ivalue = static_cast<int>(hop.interface)}};
  const FileDescriptor link = open_netlink();
  if (ioctl(link.get(), SIOCGIFNAME, &request) != 0 || ioctl(link.get(), SIOCGIFFLAGS, &request) != 0) return;
  hop.interface_name = request.ifr_name;
  hop.is_link_up = (request.ifr_flags & IFF_RUNNING) != 0;
}

}  // namespace

std::optional<NextHop> next_hop_to(const Address& address, const std::string& interface) {
  Bytes host(address.host().begin(), address.host().end());
  std::uint32_t index = interface.empty() ? 0 : if_nametoindex(interface.c_str());
  if (!address.is_ipv4()) {
    const auto& full = *reinterpret_cast<const sockaddr_in6*>(address.get());
    if (index == 0) index = full.sin6_scope_id;
    if (IN6_IS_ADDR_V4MAPPED(&full.sin6_addr)) host.erase(host.begin(), host.end() - sizeof(in_addr));
  }
  const rtmsg header{.rtm_family = family_of(host), .rtm_dst_len = static_cast<std::uint8_t>(8 * host.size())};
  auto route = ask_kernel<rtmsg>(RTM_GETROUTE, {header, {{RTA_DST, host}, {RTA_OIF, bytes_of(index)}}});
  if (!route) return std::nullopt;
  const bool is_gateway = route->attributes.contains(RTA_GATEWAY);
  NextHop hop{.interface = value_in<std::uint32_t>(route->attributes[RTA_OIF]),
              .is_broadcast = route->header.rtm_type == RTN_BROADCAST,
              .has_neighbour = route->header.rtm_type == RTN_UNICAST && !address.is_multicast(),
              .is_gateway = is_gateway};
  hop.neighbour = is_gateway ? route->attributes[RTA_GATEWAY] : host;
  describe_link(hop);
  return hop;
}

Neighbour neighbour_state(const NextHop& hop) {
  const ndmsg header{.ndm_family = family_of(hop.neighbour), .ndm_ifindex = static_cast<int>(hop.interface)};
  const auto entry = ask_kernel<ndmsg>(RTM_GETNEIGH, {header, {{NDA_DST, hop.neighbour}}});
  if (!entry || entry->header.ndm_state == NUD_NONE) return Neighbour::unknown;
  if (entry->header.ndm_state == NUD_INCOMPLETE) return Neighbour::resolving;
  return entry->header.ndm_state == NUD_FAILED ? Neighbour::failed : Neighbour::resolved;
}

FileDescriptor listen_for_network_changes() {
  FileDescriptor link = open_netlink();
  const sockaddr_nl groups{.nl_family = AF_NETLINK,
                           .nl_groups = RTMGRP_LINK | RTMGRP_NEIGH | RTMGRP_IPV4_ROUTE | RTMGRP_IPV6_ROUTE};
  if (bind(link.get(), reinterpret_cast<const sockaddr*>(&groups), sizeof groups) != 0) return {};
  return link;
}

}  // namespace tau0::net
