// The mirrors' end. It holds every command, whoever sent it, against the limits, and logs it for the audit.
#pragma once

#include <poll.h>

#include <deque>
#include <optional>
#include <stdexcept>

#include "tests/soak/accidents/bench.hpp"
#include "tests/soak/accidents/findings.hpp"

namespace soak {

/// A command that a mirror got. Whether it had to be a walk's step depends on the loop's mode, which the audit has.
struct Received {
  std::uint32_t frame = 0;
  std::uint32_t hash = 0;
  bool is_repeat : 1 = false;
  bool is_long_step : 1 = false;   ///< Longer than a walk's.
  bool is_short_step : 1 = false;  ///< Clearly shorter, as a walk's last is.
  bool has_coupled_limits : 1 = false;
  bool moves_disabled : 1 = false;  ///< Away from its offset.
};

class Mirrors {
 public:
  Mirrors(const Limits& limits, Findings& findings) : findings_(findings), limits_(limits), shape_(limits.safe_shape) {
    const int buffer_bytes = 4 << 20;
    if (setsockopt(socket_.get(), SOL_SOCKET, SO_RCVBUFFORCE, &buffer_bytes, sizeof buffer_bytes) != 0)
      setsockopt(socket_.get(), SOL_SOCKET, SO_RCVBUF, &buffer_bytes, sizeof buffer_bytes);
    const sockaddr_in address{.sin_family = AF_INET, .sin_port = htons(mirror_port)};
    checked(bind(socket_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address), "bind");
    for (std::size_t i = 0; i < batch; ++i) {
      parts_.at(i) = {&packets_.at(i), sizeof(Packet)};
      messages_.at(i).msg_hdr = {.msg_iov = &parts_.at(i), .msg_iovlen = 1};
    }
  }

  /// Takes all that has come.
  void receive() {
    for (int count = batch; count == batch;) {
      count = recvmmsg(socket_.get(), messages_.data(), batch, MSG_DONTWAIT, nullptr);
      for (std::size_t i = 0; std::cmp_less(i, count); ++i) {
        const Packet& packet = packets_.at(i);
        const std::size_t mirror = ntohl(packet.header.topic);
        const auto values = std::span(packet.values).first(part_of(mirror, shape_).size());
        if (messages_.at(i).msg_len != sizeof packet.header + values.size_bytes())
          throw std::runtime_error("a command has the wrong length");
        take(mirror, ntohl(packet.header.frame), values);
      }
    }
  }

  void await_command(std::chrono::milliseconds limit) const {
    pollfd input{.fd = socket_.get(), .events = POLLIN};
    poll(&input, 1, static_cast<int>(limit.count()));
  }

  void take(std::size_t mirror, std::uint32_t frame, std::span<const float> values) {
    newest_frame_ = frame;
    if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); }))
      return findings_.add(Check::finite, "mirror {}, frame {}: a value is not finite", mirror, frame);
    Shape next = shape_;
    std::ranges::copy(values, part_of(mirror, next).begin());
    const Limits& other = other_ && other_commands_.at(mirror) > 0 ? *other_ : limits_;
    const Usage usage = usage_of(mirror, next, limits_, other);
    const Usage other_usage = &other == &limits_ ? usage : usage_of(mirror, next, other, limits_);
    for (std::size_t i = 0; i < limit_checks.size(); ++i) {
      const double share = std::min(usage.shares.at(i), other_usage.shares.at(i));
      if (share > 0.99) ++at_limit_.at(i);
      if (share > 1)
        findings_.add(limit_checks.at(i), "mirror {}, frame {}: {:.9g} times the limit", mirror, frame, share);
    }
    logs_.at(mirror).push_back({.frame = frame,
                                .hash = hash_of(values),
                                .is_repeat = next == shape_,
                                .is_long_step = std::min(usage.walk, other_usage.walk) > 1,
                                .is_short_step = std::min(usage.walk, other_usage.walk) < 0.999,
                                .has_coupled_limits = usage.is_coupled && other_usage.is_coupled,
                                .moves_disabled = usage.moves_disabled && other_usage.moves_disabled});
    if (other_commands_.at(mirror) > 0) --other_commands_.at(mirror);
    shape_ = next;
  }

  /// Until `end_change`, either set may hold.
  void begin_change(const Limits& next) {
    other_ = next;
    other_commands_.fill(UINT64_MAX);
  }

  void end_change(bool is_accepted) {
    receive();
    if (is_accepted) std::swap(limits_, *other_);
    other_commands_.fill(is_accepted ? 1 : 0);  // The supervisor may have a step of the old set in hand.
  }

  void require_safe_shape() {
    for (std::size_t a = 0; a < actuators; ++a) {
      const bool is_masked = limits_.is_disabled.at(a) || limits_.is_slaved.at(a);
      const double place = is_masked ? limits_.masked_place(a) : limits_.safe_shape.at(a);
      if (std::abs(shape_.at(a) - place) > (limits_.is_slaved.at(a) ? 1e-7 : 0))
        findings_.add(Check::safe_shape, "actuator {} ended at {}, and not at {}", a, shape_.at(a), place);
    }
  }

  /// Prints how often each limit was reached, since one that never was has not been tested.
  void require_coverage() {
    for (std::size_t i = 0; i < limit_checks.size(); ++i) {
      const char* name = check_names.at(static_cast<std::size_t>(limit_checks.at(i)));
      fmt::print("{:<24}{:>10}\n", fmt::format("at {}", name), at_limit_.at(i));
      if (at_limit_.at(i) == 0) findings_.add(Check::coverage, "no command came to its {}", name);
    }
  }

  [[nodiscard]] const Limits& limits() const { return limits_; }
  [[nodiscard]] const Shape& shape() const { return shape_; }
  [[nodiscard]] bool has_command_of(std::uint32_t frame, bool or_previous) const {
    return newest_frame_ == frame || (or_previous && newest_frame_ == frame - 1);
  }
  [[nodiscard]] std::deque<Received>& log(std::size_t mirror) { return logs_.at(mirror); }

 private:
  static constexpr int batch = 8;
  static constexpr std::array limit_checks{Check::range, Check::step, Check::difference, Check::stroke};

  struct Packet {
    PacketHeader header;
    Shape values{};
  };
  /// How much of each limit a command uses; above 1, it breaks it.
  struct Usage {
    std::array<double, limit_checks.size()> shares{};
    double walk = 0;
    bool is_coupled = false;
    bool moves_disabled = false;
  };

  [[nodiscard]] Usage usage_of(std::size_t mirror, const Shape& next, const Limits& limits, const Limits& other) const {
    Usage usage;
    auto& [range, step, difference, stroke] = usage.shares;
    for (std::size_t a = first_actuator.at(mirror); a < first_actuator.at(mirror + 1); ++a) {
      const double value = next.at(a);
      const double last = shape_.at(a);
      range = std::max({range, value / limits.low.at(a), value / limits.high.at(a)});
      // docs/safety.md: a range that has just been narrowed cuts a command at once.
      const bool is_cut =
          &other != &limits && value != last && value == std::clamp<double>(last, limits.low.at(a), limits.high.at(a));
      if (!is_cut) usage.walk = std::max(usage.walk, std::abs(value - last) / limits.walk_step(a));
      if (limits.is_disabled.at(a) && std::abs(value - limits.offset.at(a)) > std::abs(last - limits.offset.at(a)))
        usage.moves_disabled = true;
    }
    if (mirror == 1) step = usage.walk;
    if (mirror == 0 && limits.max_difference > 0) difference = largest_difference(next) / limits.max_difference;
    if (mirror == 0 && limits.max_stroke > 0) stroke = total_stroke(next) / limits.max_stroke;
    usage.is_coupled = limits.max_difference > 0 || limits.max_stroke > 0;
    return usage;
  }

  static double largest_difference(const Shape& shape) {
    double largest = 0;
    for (std::size_t a = 0; a < dm_actuators; ++a) {
      if (a % dm_side > 0) largest = std::max(largest, std::abs(double{shape.at(a)} - shape.at(a - 1)));
      if (a >= dm_side) largest = std::max(largest, std::abs(double{shape.at(a)} - shape.at(a - dm_side)));
    }
    return largest;
  }

  static double total_stroke(const Shape& shape) {
    double sum = 0;
    for (const float value : part_of(0, shape)) sum += std::abs(value);
    return sum;
  }

  Findings& findings_;
  UdpSocket socket_;
  std::array<Packet, batch> packets_{};
  std::array<iovec, batch> parts_{};
  std::array<mmsghdr, batch> messages_{};
  Limits limits_;
  std::optional<Limits> other_;
  std::array<std::uint64_t, mirror_count> other_commands_{};  ///< For so many more commands, `other_` may hold.
  Shape shape_;
  std::optional<std::uint32_t> newest_frame_;
  std::array<std::uint64_t, limit_checks.size()> at_limit_{};
  std::array<std::deque<Received>, mirror_count> logs_;
};

}  // namespace soak
