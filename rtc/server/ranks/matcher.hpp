// Matches the ranks' results by frame number, and gives every number one outcome, as the FrameSequencer does for one
// process's sensors. Nothing here blocks. Real-time, but for the constructor.
#pragma once

#include <vector>

#include "rtc/realtime/loop/skew.hpp"
#include "rtc/server/ranks/exchange.hpp"

namespace tau0::cluster {

/// So many results of one rank wait for another's. It is more than a frame ring holds, so that a rank can first say
/// which of its sensors is missing.
constexpr std::size_t most_waiting = 12;

struct Match {
  /// If it is `sent`, each queue has its part at the front. Its sensor is counted within the rank at fault.
  FrameRecord record;
  std::optional<unsigned> rank_at_fault;
  bool is_silent = false;       ///< That rank has sent nothing.
  std::int64_t waiting_ns = 0;  ///< Since when some rank's result has been there.
};

class Matcher {
 public:
  Matcher(std::span<ResultQueue> queues, std::int64_t timeout_ns, SkewLimit skew_limit = {})
      : queues_(queues),
        is_in_step_(queues.size()),
        timeout_ns_(timeout_ns),
        skew_limit_(skew_limit),
        last_whole_(queues.size()) {}

  /// Drops results that came too late, and follows the cameras to new numbers if it `may_follow`.
  void survey(std::int64_t now_ns, bool may_follow = true) noexcept;
  /// The next number; nothing before the first.
  [[nodiscard]] std::optional<std::uint32_t> frame() const noexcept { return frame_; }
  [[nodiscard]] bool is_in_step(unsigned rank) const noexcept { return is_in_step_[rank]; }

  /// After `survey`: how the next frames end, if that is known. Parts count only if they have this version.
  [[nodiscard]] std::optional<Match> next(std::uint64_t version, std::int64_t now_ns) const noexcept;
  /// Whether something that has been waited for since then is to be given up.
  [[nodiscard]] bool has_waited_enough(std::int64_t since_ns, std::int64_t now_ns) const noexcept;
  void finish(std::uint32_t count) noexcept;

 private:
  /// The rank's result for the next frame, or null.
  [[nodiscard]] const ResultSlots* result_for_frame(unsigned rank) const noexcept;
  void drop_stale(unsigned rank) noexcept;
  [[nodiscard]] bool may_hide_others(const ResultQueue& queue, bool is_behind) const noexcept;
  void follow_new_numbers(std::int64_t now_ns) noexcept;
  [[nodiscard]] Match dropped_by_all() const noexcept;
  [[nodiscard]] Match combine(std::uint64_t version) const noexcept;
  [[nodiscard]] bool has_newer_whole_frame() const noexcept;
  /// Whether the rank has its part of the next frame.
  [[nodiscard]] bool has_part(unsigned rank) const noexcept;
  // These two need every rank's part.
  [[nodiscard]] FrameStarts starts_of(unsigned rank) const noexcept;
  [[nodiscard]] std::uint8_t lagging_rank() const noexcept;

  std::span<ResultQueue> queues_;
  std::vector<bool> is_in_step_;
  std::int64_t timeout_ns_;
  std::optional<std::uint32_t> frame_;
  std::int64_t led_ns_ = 0;  ///< When a rank in step last had a result.
  SkewLimit skew_limit_;
  LagFilter lag_filter_;
  std::vector<FrameRecord> last_whole_;  ///< Each rank's last frame with a part, before the next number.
};

}  // namespace tau0::cluster
