// All of the predictor that older frames decide, which is worked out between frames: the pseudo open-loop signal of
// each output, the state-space filter, and the weighted sum of their pasts. A frame adds only its own R·s, in
// blended.hpp. Real-time, on the CPU or the GPU.
#pragma once

#include "rtc/realtime/stages/workspace.hpp"

namespace tau0 {

/// Each method is one phase of `update_filter_history`, for the outputs from `first` to `end`. The states are dealt
/// evenly among the outputs.
template <class Threads>
class PredictorHistory {
 public:
  TAU0_DEVICE PredictorHistory(const Threads& threads, const HistoryWork& work, HistoryUpdate update) noexcept
      : threads_(threads),
        work_(work),
        at_(struct_at<PredictorLayout>(work.tables, work.workspace.layout.predictor)),
        update_(update) {}

  TAU0_DEVICE void take_outputs(std::uint32_t first, std::uint32_t end) const noexcept {
    for (std::uint32_t a = first + threads_.index(); has_new_frame(update_) && a < end; a += threads_.count()) {
      const float signal = work_.row(HistoryRow::seen)[a] - work_.row(HistoryRow::correction)[a] / optical_gain(a);
      signals()[a] = signal;
      remember(a, signal);
    }
  }

  TAU0_DEVICE void multiply(std::uint32_t first, std::uint32_t end) const noexcept {
    const bool is_start = update_ == HistoryUpdate::restart;
    const std::size_t width = work_.stride() + (is_start ? 0 : padded_states());
    const float* rows = work_.predictor + (is_start ? at_.start : at_.states);
    for (std::uint32_t a = first + threads_.group(); a < end; a += threads_.groups()) {
      const float seen = threads_.dot(work_.predictor + a * work_.seen.size(), work_.seen.data(), work_.seen.size());
      if (threads_.is_first_of_group()) work_.row(HistoryRow::seen)[a] = seen;
      for (std::uint32_t j = first_state_of(a); has_new_frame(update_) && j < at_.state_count; j += outputs()) {
        const float state = threads_.dot(rows + j * width, signals(), width);
        if (threads_.is_first_of_group()) remember(work_.stride() + j, state);
      }
    }
  }

  TAU0_DEVICE void predict(std::uint32_t first, std::uint32_t end) const noexcept {
    const float* newest = work_.tables + work_.workspace.layout.newest;
    for (std::uint32_t a = first + threads_.group(); a < end; a += threads_.groups()) {
      const std::size_t own = std::size_t{a} * at_.source_count;
      const float past = threads_.dot_picked(work_.predictor + at_.weights + own * predictor_depth, past_of(0),
                                             work_.predictor + at_.sources + own, at_.source_count);
      if (!threads_.is_first_of_group()) continue;
      work_.row(HistoryRow::replacement)[a] = fmaf(newest[a] * optical_gain(a), work_.row(HistoryRow::seen)[a], past);
      for (std::uint32_t j = first_state_of(a); j < padded_states(); j += outputs())
        signals()[work_.stride() + j] = j < at_.state_count ? past_of(work_.stride() + j)[0] : 0;
    }
  }

 private:
  [[nodiscard]] TAU0_DEVICE std::uint32_t outputs() const noexcept { return work_.workspace.mirrors.back().end; }
  [[nodiscard]] TAU0_DEVICE std::uint32_t padded_states() const noexcept {
    return round_up(at_.state_count, panel_rows);
  }
  /// Any others follow at steps of `outputs()`.
  [[nodiscard]] TAU0_DEVICE std::uint32_t first_state_of(std::uint32_t a) const noexcept {
    const std::uint32_t spacing = std::max(outputs() / std::max(padded_states(), 1U), 1U);
    return a % spacing == 0 ? a / spacing : max_predictor_states;
  }
  [[nodiscard]] TAU0_DEVICE float optical_gain(std::uint32_t a) const noexcept {
    return work_.tables[work_.workspace.layout.optical_gain + a];
  }
  /// The newest value of each padded output, and then of each state.
  [[nodiscard]] TAU0_DEVICE float* signals() const noexcept { return work_.row(HistoryRow::count); }
  /// The newest first.
  [[nodiscard]] TAU0_DEVICE float* past_of(std::size_t signal) const noexcept {
    return signals() + work_.stride() + max_predictor_states + signal * predictor_depth;
  }

  /// At a restart, as if the signal had always had this value.
  TAU0_DEVICE void remember(std::size_t signal, float value) const noexcept {
    float* past = past_of(signal);
    for (std::uint32_t k = predictor_depth - 1; k > 0; --k)
      past[k] = update_ == HistoryUpdate::restart ? value : past[k - 1];
    past[0] = value;
  }

  const Threads& threads_;
  const HistoryWork& work_;
  const PredictorLayout& at_;
  HistoryUpdate update_;
};

/// A finished frame's R·s and what it saw of the mirrors, as the command ring has them. This is thread number `thread`
/// of the `threads` that share the work.
TAU0_DEVICE void export_residuals(const Workspace& workspace, const float* tables, std::span<float> to,
                                  std::uint32_t thread, std::uint32_t threads) noexcept {
  if (!struct_at<TableHeader>(tables, workspace.layout.header).predicts) return;
  const std::size_t outputs = to.size() / 2;
  for (std::size_t a = thread; a < outputs; a += threads) {
    to[a] = workspace.history[offset_of(HistoryRow::correction, workspace.layout) + a];
    to[outputs + a] = workspace.history[offset_of(HistoryRow::seen, workspace.layout) + a];
  }
}

}  // namespace tau0
