// The infinite impulse response (IIR) filter. Its past terms are summed between frames, so a frame pays one
// multiply-add for any order. Real-time, on the CPU or the GPU.
#pragma once

#include <utility>

#include "rtc/realtime/stages/filters/integrator.hpp"

namespace tau0 {

template <Lanes L>
class IirFilter {
 public:
  using Floats = typename L::Floats;
  static constexpr bool is_frozen = false;

  TAU0_DEVICE explicit IirFilter(const LawWork& work) noexcept
      : gain_(L::splat(loop_gain(work.header, work.frame))), work_(work) {}

  [[nodiscard]] TAU0_DEVICE Floats apply(std::size_t a, Floats correction, Floats /*state*/) const noexcept {
    const Floats input = gain_ * L::load(work_.tables + work_.layout.gain + a) *
                         (correction + L::load(work_.row(HistoryRow::polc_term) + a));
    const Floats output =
        L::fma(L::load(work_.tables + work_.layout.direct + a), input, L::load(work_.row(HistoryRow::past_terms) + a));
    L::store(work_.row(HistoryRow::newest_input) + a, input);
    return output;
  }

 private:
  Floats gain_;
  const LawWork& work_;
};

/// Between frames: brings one actuator's past states and inputs up to date, and sums their terms.
TAU0_DEVICE void sum_past_terms(const HistoryWork& work, std::uint32_t a, HistoryUpdate update) noexcept {
  const TableLayout& at = work.workspace.layout;
  const float* resumed = work.tables + at.resumed + 2 * work.stride();
  const float* filter =
      work.tables + at.filters + static_cast<std::size_t>(work.tables[at.filter + a]) * 2 * history_depth;
  const float retention = work.tables[at.retention + a];
  float newer_state = work.state[a];
  float newer_input = work.row(HistoryRow::newest_input)[a];
  float sum = 0;
  for (std::size_t k = 0; k < history_depth; ++k) {
    float& state = work.row(HistoryRow::states)[k * work.stride() + a];
    float& input = work.row(HistoryRow::inputs)[k * work.stride() + a];
    if (has_new_frame(update)) {
      std::swap(state, newer_state);
      std::swap(input, newer_input);
    } else if (update != HistoryUpdate::keep) {
      state = update == HistoryUpdate::settle ? newer_state : resumed[k * work.stride() + a];
      if (update != HistoryUpdate::resume_states) input = 0;
    }
    sum += filter[k] * retention * state + filter[history_depth + k] * input;
  }
  work.row(HistoryRow::raw_past_terms)[a] = sum;
}

}  // namespace tau0
