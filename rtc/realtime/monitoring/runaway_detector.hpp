// Tells a loop that runs away from one that clips in bad seeing: both saturate, but only the first leaves more than the
// open loop did, or saturates much of a mirror for long. One that oscillates may saturate little. Real-time.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

namespace tau0 {

class RunawayDetector {
 public:
  /// For each command of a closed loop, with the slopes' rms, and the largest shares of a mirror that are saturated
  /// and that swing. Returns how many commands have looked like a runaway, less those since that have not.
  std::uint32_t observe(double residual, double saturated_share, double swinging_share) noexcept {
    const double power = residual * residual;
    if (frames_ < baseline_frames) power_ = baseline_ += (power - baseline_) / ++frames_;
    power_ += (power - power_) * smoothing;
    share_ += (saturated_share - share_) * smoothing;
    swinging_ += (swinging_share - swinging_) * smoothing;
    // A loop that was closed on a lamp, or in better seeing, has more to leave.
    if (saturated_share == 0) baseline_ += std::max(power_ - baseline_, 0.0) / baseline_rise_frames;
    const bool is_running_away =
        ((share_ > 0.1 || swinging_ > 1.0 / 3) && growth() > 1.5) || (share_ > 0.2 && growth() > 1) || share_ > 1.0 / 3;
    return score_ = is_running_away ? score_ + 1 : score_ - std::min(score_, 1U);
  }

  /// The residual over the open loop's.
  [[nodiscard]] double growth() const noexcept { return std::sqrt(power_ / baseline_); }

 private:
  /// The first frames after closing do not show the mirrors' answer yet.
  static constexpr std::uint32_t baseline_frames = 2;
  static constexpr double baseline_rise_frames = 1000;
  static constexpr double smoothing = 1.0 / 16;

  std::uint32_t frames_ = 0;
  double baseline_ = 0;
  double power_ = 0;
  double share_ = 0;
  double swinging_ = 0;
  std::uint32_t score_ = 0;
};

}  // namespace tau0
