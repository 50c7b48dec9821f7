#include "drivers/datagram/overflow_count.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <span>
#include <string_view>

#include "rtc/base/file_descriptor.hpp"

namespace tau0::net {
namespace {

/// Without allocating. Empty if it cannot be read.
std::string_view read_into(std::span<char> room, const char* path) noexcept {
  const FileDescriptor file(open(path, O_RDONLY | O_CLOEXEC));
  std::size_t size = 0;
  for (ssize_t got = 0; (got = read(file.get(), room.data() + size, room.size() - size)) > 0;)
    size += static_cast<std::size_t>(got);
  return {room.data(), size};
}

std::string_view text_after(std::string_view text, std::string_view label) noexcept {
  const std::size_t at = text.find(label);
  return at == std::string_view::npos ? std::string_view() : text.substr(at + label.size());
}

std::uint64_t leading_number(std::string_view text) noexcept {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  std::uint64_t number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

/// IPv4's table has a line of names, and under it a line of figures.
std::uint64_t udp_column(std::string_view table, std::string_view name) noexcept {
  const std::string_view names = text_after(table, "\nUdp: ");
  std::string_view figures = text_after(names, "\nUdp: ");
  for (auto column = std::ranges::count(names.substr(0, names.find(name)), ' '); column > 0; --column)
    figures = text_after(figures, " ");
  return leading_number(figures);
}

}  // namespace

OverflowCount::Errors OverflowCount::read_errors() const noexcept {
  std::array<char, 8192> room{};
  std::string_view table = read_into(room, "/proc/thread-self/net/snmp");
  const Errors errors{udp_column(table, "RcvbufErrors"), udp_column(table, "InCsumErrors")};
  if (is_ipv4_) return errors;
  table = read_into(room, "/proc/thread-self/net/snmp6");  // An IPv6 socket may get packets of both kinds.
  return {errors.buffer + leading_number(text_after(table, "Udp6RcvbufErrors")),
          errors.checksum + leading_number(text_after(table, "Udp6InCsumErrors"))};
}

void OverflowCount::update(std::uint32_t drops) noexcept {
  drops_ = drops;
  const Errors now = read_errors();
  const auto since_start = [&](std::uint64_t Errors::*count) {
    return static_cast<std::uint32_t>(
        std::min<std::uint64_t>(drops, now.*count - std::min(now.*count, at_start_.*count)));
  };
  const std::uint32_t overflow = std::max(since_start(&Errors::buffer), drops - since_start(&Errors::checksum));
  if (static_cast<std::int32_t>(overflow - overflow_) > 0) overflow_ = overflow;  // The kernel's count wraps.
}

}  // namespace tau0::net
