// Notices a camera that sends one picture under new numbers, though the mirrors move. Real-time.
#pragma once

#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include "rtc/realtime/monitoring/saturation.hpp"

namespace tau0 {

class FreezeDetector {
 public:
  FreezeDetector(const Sensor& sensor, std::size_t first_slope, std::size_t actuators)
      : first_slope_(first_slope),
        slopes_(sensor.slope_count()),
        command_(actuators),
        changes_(has_pixels(sensor.type) ? enough_changes : 0) {}

  /// For each frame that was sent. Returns for how many the slopes have stayed as they are since the mirrors moved by
  /// `visible_steps`. A steady lamp's stay too, but then the mirrors rest.
  std::uint32_t observe(std::span<const float> all_slopes, std::span<const float> command,
                        std::span<const float> visible_steps, bool is_closed) noexcept {
    const std::span<const float> slopes = all_slopes.subspan(first_slope_, slopes_.size());
    const bool is_new = std::memcmp(slopes.data(), slopes_.data(), slopes.size_bytes()) != 0;
    if (is_new) std::ranges::copy(slopes, slopes_.begin());
    if (changes_ < enough_changes) changes_ = is_new ? changes_ + 1 : 0;
    if (is_new || !is_closed || changes_ < enough_changes) {
      is_repeating_ = false;
      return unanswered_ = 0;
    }
    if (!std::exchange(is_repeating_, true)) std::ranges::copy(command, command_.begin());
    if (unanswered_ > 0 || count_moved(command_, command, visible_steps) > 0) ++unanswered_;
    return unanswered_;
  }

 private:
  /// Slopes from upstream that have never changed so often in a row are a test signal, and no camera's.
  static constexpr std::uint32_t enough_changes = 16;

  std::size_t first_slope_;
  std::vector<float> slopes_;
  std::vector<float> command_;  ///< Of the first repeat.
  std::uint32_t changes_;
  std::uint32_t unanswered_ = 0;
  bool is_repeating_ = false;
};

}  // namespace tau0
