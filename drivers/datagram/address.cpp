#include "drivers/datagram/address.hpp"

#include <fmt/format.h>
#include <ifaddrs.h>
#include <netdb.h>
#include <netinet/in.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>
#include <memory>

#include "rtc/base/error.hpp"

namespace tau0::net {
namespace {

std::string scheme_of(const std::string& text) {
  const std::size_t end = text.find("://");
  return end == std::string::npos ? "" : text.substr(0, end + 3);
}

std::string without_brackets(const std::string& host) {
  return host.starts_with('[') && host.ends_with(']') ? host.substr(1, host.size() - 2) : host;
}

}  // namespace

socklen_t size_of(const sockaddr& address) noexcept {
  return address.sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
}

std::span<const std::byte> host_of(const sockaddr& address) noexcept {
  const auto* bytes = reinterpret_cast<const std::byte*>(&address);
  if (address.sa_family == AF_INET) return {bytes + offsetof(sockaddr_in, sin_addr), sizeof(in_addr)};
  return {bytes + offsetof(sockaddr_in6, sin6_addr), sizeof(in6_addr)};
}

Address::Address(const std::string& text) : text_(text) {
  const std::string scheme = scheme_of(text);
  const std::string place = text.substr(scheme.size());
  const std::size_t colon = place.rfind(':');
  const std::string host = place.substr(0, colon);
  const std::string port = colon == std::string::npos ? "" : place.substr(colon + 1);
  std::uint16_t number = 0;
  const auto parsed = std::from_chars(port.data(), port.data() + port.size(), number);
  if (host.empty() || parsed.ec != std::errc{} || parsed.ptr != port.data() + port.size() || number == 0) {
    throw InputError(fmt::format("\"{}\" needs a host and a port from 1 to 65535", text),
                     fmt::format("for example {0}127.0.0.1:5000 or {0}[::1]:5000", scheme));
  }
  resolve(without_brackets(host), number, AF_UNSPEC);
}

Address::Address(const std::string& text, std::uint16_t port) : text_(text) {
  const std::string scheme = scheme_of(text);
  const std::string host = text.substr(scheme.size());
  if (host.empty() || host.find(':') != std::string::npos) {
    throw InputError(fmt::format("\"{}\" needs an IPv4 address or a name, and no port", text),
                     fmt::format("for example {}192.168.1.20", scheme));
  }
  resolve(host, port, AF_INET);
}

Address::Address(const sockaddr& address) {
  std::memcpy(&storage_, &address, size_of(address));
  text_ = numeric();
}

Address Address::ipv4(std::uint32_t host, std::uint16_t port) {
  const sockaddr_in address{.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(host)}};
  return Address(reinterpret_cast<const sockaddr&>(address));
}

Address Address::peer(const std::string& host) const {
  Address other = *this;
  other.text_ = fmt::format("\"{}\"", host);
  other.resolve(without_brackets(host), 0, storage_.ss_family);
  return other;
}

void Address::resolve(const std::string& host, std::uint16_t port, int family) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV | AI_V4MAPPED, .ai_family = family, .ai_socktype = SOCK_DGRAM};
  addrinfo* list = nullptr;
  if (const int failure = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &list); failure != 0) {
    throw InputError(fmt::format("cannot resolve the host of {}: {}", text_, gai_strerror(failure)));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(list, freeaddrinfo);
  // Cameras and mirrors speak IPv4, so a name that has both kinds of address means that one.
  const addrinfo* chosen = list;
  while (chosen != nullptr && chosen->ai_family != AF_INET) chosen = chosen->ai_next;
  if (chosen == nullptr) chosen = list;
  std::memcpy(&storage_, chosen->ai_addr, chosen->ai_addrlen);
}

bool Address::is_loopback() const noexcept {
  if (is_ipv4()) return std::to_integer<unsigned>(host()[0]) == IN_LOOPBACKNET;
  return std::ranges::equal(host(), std::as_bytes(std::span(&in6addr_loopback, 1)));
}

bool Address::is_multicast() const noexcept {
  const auto first = std::to_integer<unsigned>(host()[0]);
  return is_ipv4() ? first >> 4 == 0xe : first == 0xff;
}

// The port has the same place in both families.
static_assert(offsetof(sockaddr_in, sin_port) == offsetof(sockaddr_in6, sin6_port));

std::uint16_t Address::port() const noexcept {
  std::uint16_t port = 0;
  std::memcpy(&port, reinterpret_cast<const std::byte*>(&storage_) + offsetof(sockaddr_in, sin_port), sizeof port);
  return ntohs(port);
}

Address Address::with_port(std::uint16_t port) const {
  Address other = *this;
  port = htons(port);
  std::memcpy(reinterpret_cast<std::byte*>(&other.storage_) + offsetof(sockaddr_in, sin_port), &port, sizeof port);
  return other;
}

std::string Address::host_text() const {
  std::array<char, NI_MAXHOST> name{};
  getnameinfo(get(), size(), name.data(), name.size(), nullptr, 0, NI_NUMERICHOST);
  return name.data();
}

std::string Address::numeric() const {
  return is_ipv4() ? fmt::format("{}:{}", host_text(), port()) : fmt::format("[{}]:{}", host_text(), port());
}

std::string Address::interface() const {
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) return {};
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(list, freeifaddrs);
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || entry->ifa_addr->sa_family != storage_.ss_family) continue;
    const Address found(*entry->ifa_addr);
    if (std::equal(host().begin(), host().end(), found.host().begin())) return entry->ifa_name;
  }
  return {};
}

}  // namespace tau0::net
