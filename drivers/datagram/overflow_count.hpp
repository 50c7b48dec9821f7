// Tells a socket's overflow from packets with a bad checksum, which Linux adds to the same count of drops. Only the
// network namespace's statistics have them apart. Real-time, but it reads /proc whenever the count has changed.
#pragma once

#include <cstdint>

namespace tau0::net {

class OverflowCount {
 public:
  /// Make it before the socket is bound.
  explicit OverflowCount(bool is_ipv4) noexcept : is_ipv4_(is_ipv4), at_start_(read_errors()) {}

  /// How many of the socket's drops so far were overflow. One that may be either counts as overflow. Ask in the order
  /// of arrival, since an earlier count gets the latest answer.
  std::uint32_t among(std::uint32_t drops) noexcept {
    if (static_cast<std::int32_t>(drops - drops_) > 0) update(drops);
    return overflow_;
  }

 private:
  struct Errors {
    std::uint64_t buffer = 0;
    std::uint64_t checksum = 0;
  };

  [[nodiscard]] Errors read_errors() const noexcept;
  void update(std::uint32_t drops) noexcept;

  bool is_ipv4_;
  Errors at_start_;
  std::uint32_t drops_ = 0;
  std::uint32_t overflow_ = 0;
};

}  // namespace tau0::net
