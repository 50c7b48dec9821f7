// Holds the commands that a recording claims against those that one mirror got, and checks the walks.
#pragma once

#include "tests/soak/accidents/mirrors.hpp"

namespace soak {

class CommandAudit {
 public:
  CommandAudit(std::size_t mirror, const std::deque<Received>& log, Findings& findings)
      : mirror_(mirror), log_(log), findings_(findings) {}

  /// After `has_failed`, some mirror got nothing, or only a step toward the command.
  void enter_engine(std::uint32_t frame, const Shape& command, bool is_open, bool has_failed) {
    if (!is_open) walk_left_ = longest_walk;
    const std::uint32_t hash = hash_of(part_of(mirror_, command));
    const Received* got = find(frame, has_failed ? std::nullopt : std::optional(hash));
    if (got == nullptr && !has_failed) return fail(Check::commands, frame, "it is recorded as sent, but never came");
    if (got == nullptr) {
      is_behind_ = true;
      ++refused;
      return;
    }
    const bool is_own = got->hash == hash;
    if (!is_own && !has_failed) fail(Check::commands, frame, "it differs from the recorded one");
    if (got->is_long_step && is_behind_) fail(Check::walk, frame, "the mirror jumps after a refusal");
    if (got->moves_disabled && is_own && !is_behind_) fail(Check::disabled, frame, "an actuator leaves its offset");
    if (is_open && (walk_left_ > 0 || got->has_coupled_limits)) {
      if (got->is_long_step) fail(Check::walk, frame, "the mirror jumps in an open loop");
      walk_left_ = got->is_short_step || walk_left_ == 0 ? 0 : walk_left_ - 1;
    }
    is_behind_ = !is_own;
  }

  /// For a mirror that refused the step, the recording has the shape that it kept.
  void enter_supervisor(std::uint32_t frame, const Shape& command) {
    walk_left_ = longest_walk;
    const std::uint32_t hash = hash_of(part_of(mirror_, command));
    const Received* got = find(frame, hash);
    if (got == nullptr && next_ > 0 && log_[next_ - 1].hash == hash) return;
    if (got == nullptr || got->hash != hash) return fail(Check::commands, frame, "the supervisor's step never came");
    if (got->is_long_step) fail(Check::walk, frame, "the supervisor's step is too long");
  }

  void finish() {
    for (; next_ < log_.size(); ++next_) {
      if (!log_[next_].is_repeat) return fail(Check::commands, log_[next_].frame, "it came, but is not recorded");
    }
  }

  std::uint64_t refused = 0;

 private:
  static constexpr auto longest_walk = static_cast<unsigned>(1 / walk_share);

  /// While one mirror refuses the supervisor's steps, the other gets its shape again and again, which is not recorded.
  const Received* find(std::uint32_t frame, std::optional<std::uint32_t> hash) {
    for (std::size_t i = next_; i < log_.size(); ++i) {
      const Received& got = log_[i];
      if (got.frame == frame && (!got.is_repeat || got.hash == hash.value_or(got.hash))) {
        next_ = i + 1;
        return &got;
      }
      if (!got.is_repeat) break;
    }
    return nullptr;
  }

  void fail(Check check, std::uint32_t frame, const char* text) {
    findings_.add(check, "mirror {}, the command of frame {}: {}", mirror_, frame, text);
  }

  std::size_t mirror_;
  const std::deque<Received>& log_;
  Findings& findings_;
  std::size_t next_ = 0;
  unsigned walk_left_ = 0;
  bool is_behind_ = false;
};

}  // namespace soak
