// Tells from arrival times whether two sensors' frames of one number are different exposures. A late start alone does
// not show that, since a sender may have been delayed. Real-time, on the CPU or the GPU.
#pragma once

#include <algorithm>
#include <cstdint>

#include "rtc/model/frame_record.hpp"

namespace tau0 {

/// When a sensor began a frame, and those numbered one less and one more; 0 for one that it has not begun.
struct FrameStarts {
  std::int64_t previous_ns = 0;
  std::int64_t own_ns = 0;
  std::int64_t next_ns = 0;
};

struct SkewLimit {
  std::int64_t period_ns = 0;
  std::int64_t max_skew_ns = 0;  ///< 0 for any.

  static constexpr SkewLimit of(double rate_hz, double max_skew_periods) noexcept {
    const auto to_ns = [&](double periods) {
      return static_cast<std::int64_t>(std::min(periods / rate_hz, 1e9) * 1e9);
    };
    return {to_ns(1), to_ns(max_skew_periods)};
  }

  [[nodiscard]] constexpr bool is_exceeded(std::int64_t early_ns, std::int64_t late_ns) const noexcept {
    return max_skew_ns > 0 && late_ns - early_ns > max_skew_ns;
  }

  /// Whether the skew exceeds the limit's share of this interval, since a trigger may be slower than the rate.
  [[nodiscard]] constexpr bool is_exceeded_within(std::int64_t skew_ns, std::int64_t interval_ns) const noexcept {
    return static_cast<float>(skew_ns) * static_cast<float>(period_ns) >
           static_cast<float>(max_skew_ns) * static_cast<float>(interval_ns);
  }

  /// Whether frames this far apart come from a camera, and not from a slow script or a sender that catches up.
  [[nodiscard]] constexpr bool is_paced(std::int64_t interval_ns, std::int64_t skew_ns) const noexcept {
    if (interval_ns < period_ns + period_ns / 4) return interval_ns > period_ns - period_ns / 4;
    return interval_ns / 4 < period_ns && is_exceeded_within(skew_ns, interval_ns);
  }

  /// For a frame whose skew `is_exceeded`: whether the late sensor's is of a later exposure than the early one's.
  [[nodiscard]] constexpr bool shows_lag(const FrameStarts& early, const FrameStarts& late,
                                         std::int64_t late_end_ns) const noexcept {
    const std::int64_t skew_ns = late.own_ns - early.own_ns;
    // It came along with the early sensor's next frame.
    if (early.next_ns > early.own_ns && early.next_ns < late_end_ns &&
        is_exceeded_within(skew_ns, early.next_ns - early.own_ns))
      return true;
    // A short frame may be over just before that one begins. Then the lag shows in that it is steady.
    return late.previous_ns != 0 && is_paced(late.own_ns - late.previous_ns, skew_ns) &&
           (early.previous_ns == 0 || is_exceeded(early.previous_ns, late.previous_ns));
  }
};

/// Keeps up a lag that has lasted, so that jitter in the arrival times does not let a frame through.
class LagFilter {
 public:
  /// Takes who is seen to lag in a frame, or `no_sensor`, and returns who is taken to.
  constexpr std::uint8_t update(std::uint8_t lagging) noexcept {
    if (lagging != no_sensor) {
      lagging_ = lagging;
      if (frames_ < lasting_frames + doubted_frames) ++frames_;
    } else if (frames_ > lasting_frames) {
      --frames_;
    } else {
      *this = {};
    }
    return lagging_;
  }

 private:
  static constexpr std::uint8_t lasting_frames = 8;  // A ring's length: no single delay lasts for more.
  static constexpr std::uint8_t doubted_frames = 3;

  std::uint8_t frames_ = 0;
  std::uint8_t lagging_ = no_sensor;
};

}  // namespace tau0
