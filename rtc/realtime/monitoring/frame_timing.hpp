// The times of one frame, or of one run of dropped frames. timings.bin holds these as they are.
#pragma once

#include <cstdint>

#include "rtc/model/budget.hpp"
#include "rtc/model/frame_record.hpp"

namespace tau0 {

struct FrameTiming {
  std::uint32_t frame = 0;
  std::uint32_t count = 0;
  std::uint32_t version = 0;  ///< Of the parameter set.
  Outcome outcome = Outcome::sent;
  std::uint8_t is_late = 0;
  std::uint8_t is_refused = 0;  ///< A sink did not take the command.
  std::uint8_t is_timed = 0;    ///< The command left, and the frame's arrival was stamped by our clock.
  std::int64_t first_pixel_ns = 0;
  std::int64_t last_pixel_ns = 0;
  std::int64_t computed_ns = 0;  ///< When the engine had ended it. Only this one is known of every frame.
  std::int64_t handed_over_ns = 0;

  [[nodiscard]] std::int64_t arrival_ns(LatencyOrigin origin) const noexcept {
    return origin == LatencyOrigin::first_pixel ? first_pixel_ns : last_pixel_ns;
  }
  [[nodiscard]] std::int64_t latency_ns(LatencyOrigin origin) const noexcept {
    return handed_over_ns - arrival_ns(origin);
  }
};

}  // namespace tau0
