// When the predictor has the outputs, and when the integrator. The predictor first gathers its past, and then fades in.
// It starts anew after a gap, and for as long as the ramp or a guard holds some of the gain back. Real-time, on the CPU
// or the GPU.
#pragma once

#include "rtc/model/frame_record.hpp"

namespace tau0 {

struct PredictorFade {
  static constexpr std::uint32_t fading_frames = 32;
  static constexpr std::uint32_t all_frames = predictor_depth + fading_frames;
  static constexpr std::uint32_t longest_gap = 2;

  std::uint32_t frames = 0;  ///< In the predictor's past, up to `all_frames`.
  std::uint32_t missed = 0;  ///< Since the last command.

  [[nodiscard]] constexpr float share(float gain_share) const noexcept {
    return gain_share < 1 || frames < predictor_depth ? 0
                                                      : static_cast<float>(frames - predictor_depth) / fading_frames;
  }

  constexpr void count_command(float gain_share) noexcept {
    missed = 0;
    frames = gain_share < 1 ? 0 : frames + (frames < all_frames ? 1 : 0);
  }

  constexpr void count_missed(std::uint32_t count) noexcept {
    missed = count > longest_gap || missed > longest_gap ? longest_gap + 1 : missed + count;
    if (missed > longest_gap) frames = 0;
  }
};

}  // namespace tau0
