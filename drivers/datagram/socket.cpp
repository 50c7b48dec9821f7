#include "drivers/datagram/socket.hpp"

#include <fmt/format.h>
#include <net/if.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/un.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstring>
#include <fstream>
#include <random>
#include <sstream>
#include <vector>

#include "rtc/base/error.hpp"

namespace tau0::net {
namespace {

constexpr const char* multicast_hint = R"(name the network interface with "interface", or add a route for the group)";

int get_option(const FileDescriptor& socket, int level, int option) {
  int value = 0;
  socklen_t size = sizeof value;
  getsockopt(socket.get(), level, option, &value, &size);
  return value;
}

/// 0 for no name.
unsigned index_of(const std::string& interface, const Address& address) {
  if (interface.empty()) return 0;
  if (!address.is_multicast()) {
    throw InputError(fmt::format(R"("interface" is for a multicast group, but {} is none)", address.text()),
                     "remove it");
  }
  const unsigned index = if_nametoindex(interface.c_str());
  if (index == 0) throw InputError(fmt::format("there is no network interface \"{}\"", interface), "see ip link");
  return index;
}

/// Linux would also deliver the group from each interface on which any other socket has joined it.
void keep_to_joined_interface(const FileDescriptor& socket, const Address& group, const std::string& interface) {
  const int off = 0;
  if (group.is_ipv4()) {
    setsockopt(socket.get(), IPPROTO_IP, IP_MULTICAST_ALL, &off, sizeof off);
  } else if (!interface.empty()) {  // IPV6_MULTICAST_ALL tells only groups apart, and not interfaces.
    setsockopt(socket.get(), SOL_SOCKET, SO_BINDTODEVICE, interface.c_str(), static_cast<socklen_t>(interface.size()));
  }
}

void join(const FileDescriptor& socket, const Address& group, unsigned interface) {
  set_option(socket, SO_REUSEADDR, 1);
  group_req request{.gr_interface = interface};
  std::memcpy(&request.gr_group, group.get(), group.size());
  const int level = group.is_ipv4() ? IPPROTO_IP : IPPROTO_IPV6;
  if (setsockopt(socket.get(), level, MCAST_JOIN_GROUP, &request, sizeof request) == 0) return;
  throw InputError(fmt::format("cannot join {}: {}", group.text(), system_message(errno)), multicast_hint);
}

/// Whether this process is the first to ask. An abstract socket name says so to others, and ends with the process.
bool claim(std::uint16_t port) {
  static std::vector<FileDescriptor> claims;
  const std::string text = fmt::format("tau0-port-{}", port);
  sockaddr_un name{.sun_family = AF_UNIX};
  text.copy(&name.sun_path[1], text.size());
  const auto size = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + text.size());
  FileDescriptor file(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  if (!file || bind(file.get(), reinterpret_cast<sockaddr*>(&name), size) != 0) return false;
  claims.push_back(std::move(file));
  return true;
}

}  // namespace

FileDescriptor open_socket(const Address& address) {
  FileDescriptor file(socket(address.get()->sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  if (!file) throw InputError(fmt::format("cannot open a socket for {}: {}", address.text(), system_message(errno)));
  return file;
}

void bind_to(const FileDescriptor& socket, const Address& address, const std::string& interface) {
  const unsigned index = index_of(interface, address);
  if (address.is_multicast()) {
    keep_to_joined_interface(socket, address, interface);
    join(socket, address, index);
  }
  if (bind(socket.get(), address.get(), address.size()) == 0) return;
  const int failure = errno;
  throw InputError(fmt::format("cannot listen on {}: {}", address.text(), system_message(failure)),
                   failure == EADDRINUSE ? "stop the program that has this port, or pick another"
                                         : "use an address of this machine, and a port above 1023");
}

void connect_to(const FileDescriptor& socket, const Address& address) {
  if (connect(socket.get(), address.get(), address.size()) == 0) return;
  throw InputError(fmt::format("cannot send to {}: {}", address.text(), system_message(errno)),
                   address.is_multicast() ? multicast_hint : "see ip route");
}

void send_by(const FileDescriptor& socket, const Address& address, const std::string& interface) {
  const auto index = static_cast<int>(index_of(interface, address));
  if (index == 0) return;
  const ip_mreqn request{.imr_ifindex = index};
  const int status = address.is_ipv4()
                         ? setsockopt(socket.get(), IPPROTO_IP, IP_MULTICAST_IF, &request, sizeof request)
                         : setsockopt(socket.get(), IPPROTO_IPV6, IPV6_MULTICAST_IF, &index, sizeof index);
  if (status != 0) throw InputError(fmt::format("cannot send by {}: {}", interface, system_message(errno)));
}

void set_option(const FileDescriptor& socket, int option, int value) {
  if (setsockopt(socket.get(), SOL_SOCKET, option, &value, sizeof value) == 0) return;
  throw Error(fmt::format("cannot set socket option {}: {}", option, system_message(errno)));
}

Address local_address(const FileDescriptor& socket) {
  sockaddr_storage found{};
  socklen_t size = sizeof found;
  getsockname(socket.get(), reinterpret_cast<sockaddr*>(&found), &size);
  return Address(reinterpret_cast<sockaddr&>(found));
}

bool wait_for_input(int descriptor, int timeout_ms) noexcept {
  pollfd watched{.fd = descriptor, .events = POLLIN};
  return poll(&watched, 1, timeout_ms) > 0;
}

std::size_t enlarge_buffer(const FileDescriptor& socket, Direction direction, std::size_t bytes) {
  const int option = direction == Direction::receive ? SO_RCVBUF : SO_SNDBUF;
  const int privileged = direction == Direction::receive ? SO_RCVBUFFORCE : SO_SNDBUFFORCE;
  const auto size = static_cast<int>(std::min<std::size_t>(bytes, 1U << 29));
  if (setsockopt(socket.get(), SOL_SOCKET, privileged, &size, sizeof size) != 0) set_option(socket, option, size);
  // The kernel doubles the figure to allow for its own book-keeping.
  return static_cast<std::size_t>(get_option(socket, SOL_SOCKET, option)) / 2;
}

Route route_to(const Address& address, const std::string& interface) {
  const FileDescriptor probe = open_socket(address);
  send_by(probe, address, interface);
  connect_to(probe, address);
  const int found =
      address.is_ipv4() ? get_option(probe, IPPROTO_IP, IP_MTU) : get_option(probe, IPPROTO_IPV6, IPV6_MTU);
  const auto mtu = static_cast<std::size_t>(std::clamp(found, 128, 65535));
  return {local_address(probe).with_port(0), mtu, mtu - (address.is_ipv4() ? 20U : 40U) - 8U};
}

bool may_have_listener(const Address& address) {
  const Address any_port = address.with_port(0);
  if (address.is_multicast() || bind(open_socket(address).get(), any_port.get(), any_port.size()) != 0) return true;
  std::ifstream table(address.is_ipv4() ? "/proc/net/udp" : "/proc/net/udp6");
  if (!table) return true;
  const std::string port = fmt::format(":{:04X}", address.port());
  for (std::string line, row, local; std::getline(table, line);) {
    if (std::istringstream(line) >> row >> local && local.ends_with(port)) return true;
  }
  return false;
}

bool is_closed_here(const sockaddr& address) noexcept {
  const FileDescriptor probe(socket(address.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  // With net.ipv4.ip_nonlocal_bind, another machine's address can be bound too, but not connected from.
  const int fd = probe.get();
  return fd >= 0 && bind(fd, &address, size_of(address)) == 0 && connect(fd, &address, size_of(address)) == 0;
}

std::string reserve_loopback_address() {
  // Linux hands out ports from 32768 up, to any socket that has none.
  constexpr unsigned first = 20000;
  constexpr unsigned count = 32768 - first;
  const unsigned start = std::random_device()() % count;
  for (unsigned step = 0; step < count; ++step) {
    const auto address = Address::ipv4(INADDR_LOOPBACK, static_cast<std::uint16_t>(first + (start + step) % count));
    if (claim(address.port()) && bind(open_socket(address).get(), address.get(), address.size()) == 0) {
      return address.numeric();
    }
  }
  throw Error(fmt::format("cannot find a free port on 127.0.0.1: {}", system_message(errno)));
}

}  // namespace tau0::net
