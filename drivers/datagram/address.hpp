// An IP address and port, as a user writes it and as the system wants it.
#pragma once

#include <sys/socket.h>

#include <cstdint>
#include <span>
#include <string>

namespace tau0::net {

/// Real-time, both of them.
socklen_t size_of(const sockaddr& address) noexcept;
std::span<const std::byte> host_of(const sockaddr& address) noexcept;

class Address {
 public:
  /// From SCHEME://HOST:PORT or SCHEME://[IPV6]:PORT. Throws InputError if it is malformed or does not resolve.
  explicit Address(const std::string& text);
  /// From SCHEME://HOST, for a protocol that has a port of its own and knows only IPv4.
  Address(const std::string& text, std::uint16_t port);
  explicit Address(const sockaddr& address);
  static Address ipv4(std::uint32_t host, std::uint16_t port);
  /// A bare host, as a socket that listens on this address sees it. Throws InputError if it does not resolve.
  [[nodiscard]] Address peer(const std::string& host) const;

  [[nodiscard]] const sockaddr* get() const noexcept { return reinterpret_cast<const sockaddr*>(&storage_); }
  [[nodiscard]] socklen_t size() const noexcept { return size_of(*get()); }
  [[nodiscard]] bool is_ipv4() const noexcept { return storage_.ss_family == AF_INET; }
  [[nodiscard]] bool is_multicast() const noexcept;
  [[nodiscard]] bool is_loopback() const noexcept;
  [[nodiscard]] std::span<const std::byte> host() const noexcept { return host_of(*get()); }
  [[nodiscard]] std::uint16_t port() const noexcept;
  [[nodiscard]] Address with_port(std::uint16_t port) const;

  /// As it was written.
  [[nodiscard]] const std::string& text() const noexcept { return text_; }
  /// The same for all spellings.
  [[nodiscard]] std::string numeric() const;
  [[nodiscard]] std::string host_text() const;
  /// The network interface that has this address, or nothing.
  [[nodiscard]] std::string interface() const;

 private:
  void resolve(const std::string& host, std::uint16_t port, int family);

  sockaddr_storage storage_{};
  std::string text_;
};

}  // namespace tau0::net
