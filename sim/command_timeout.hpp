// How long lock-step waits for a command from a controller that acknowledges no frames, as one on another machine does
// not. Nothing then tells a held frame from a slow controller, so a run may not repeat bit for bit.
#pragma once

#include <algorithm>
#include <chrono>
#include <optional>

#include "rtc/base/clock.hpp"

namespace tau0::sim {

/// With simulated optics, darkness holds hundreds of frames in a row. So it waits long for a bright frame, briefly for
/// a dim one until many such have got commands, and hardly at all while the controller stays silent.
class CommandTimeout {
 public:
  CommandTimeout(std::chrono::nanoseconds frame_timeout, bool has_optics)
      : plain_ns_(std::max<std::int64_t>(ns_per_s, frame_timeout.count())), has_optics_(has_optics) {}

  /// `commands` counts the frames that have got theirs so far.
  [[nodiscard]] std::int64_t limit_ns(bool is_dim, std::uint64_t commands) const noexcept {
    if (!has_optics_) return plain_ns_;
    if (miss_ && miss_->commands == commands && (is_dim || !miss_->was_dim)) return silent_ns;
    return is_dim && dim_streak_ < trusted_streak ? dim_ns : bright_ns;
  }

  void note_command(bool was_dim) noexcept { dim_streak_ = was_dim ? dim_streak_ + 1 : 0; }
  void note_miss(bool was_dim, std::uint64_t commands) noexcept {
    miss_ = {commands, was_dim};
    dim_streak_ = 0;
  }
  /// For a new controller.
  void reset() noexcept {
    miss_.reset();
    dim_streak_ = 0;
  }

 private:
  static constexpr std::int64_t bright_ns = 5 * ns_per_s;
  static constexpr std::int64_t dim_ns = 200 * ns_per_ms;
  static constexpr std::int64_t silent_ns = 2 * ns_per_ms;
  static constexpr std::uint64_t trusted_streak = 100;

  /// The last frame that got no command.
  struct Miss {
    std::uint64_t commands = 0;  ///< By then.
    bool was_dim = false;
  };

  std::int64_t plain_ns_;
  bool has_optics_;
  std::optional<Miss> miss_;
  std::uint64_t dim_streak_ = 0;  ///< Dim frames in a row that got commands, up to the latest.
};

}  // namespace tau0::sim
