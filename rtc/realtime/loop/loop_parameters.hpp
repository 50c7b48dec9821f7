// What the frame loop itself knows of a parameter set, and what follows from that for each frame. Real-time, on the CPU
// or the GPU.
#pragma once

#include <cstddef>
#include <cstdint>

#include "rtc/realtime/loop/predictor_fade.hpp"

namespace tau0 {

/// What changes in the control law from one frame to the next.
struct FrameParameters {
  float gain_share = 1;
  GuardAction guard;
  const float* disturbance = nullptr;  ///< For each actuator, in the engine's memory; or null.
  float replaced_share = 1;            ///< Of the predictor or a plug-in, in the outputs that it has.
  std::uint32_t closed_frames = 0;

  [[nodiscard]] constexpr FrameParameters for_modes() const noexcept {
    return {gain_share, guard, nullptr, replaced_share, closed_frames};
  }
};

/// A disturbance as an engine holds it.
struct DisturbanceSequence {
  const float* values = nullptr;
  std::uint32_t row_floats = 0;
  std::uint32_t rows = 0;
  std::uint32_t first_frame = 0;
  std::uint32_t frames = 0;  ///< Of all repeats together.

  /// Null before the first frame, where the difference wraps round to a large number, and after the last.
  [[nodiscard]] constexpr const float* row_at(std::uint32_t frame) const noexcept {
    const std::uint32_t played = frame - first_frame;
    return played < frames ? values + std::size_t{played % rows} * row_floats : nullptr;
  }
};

/// What happens to a filter's past states and inputs before its terms for the coming frame are summed.
enum class HistoryUpdate : std::uint8_t {
  advance,  ///< A command was sent, and all moves back by a frame.
  restart,  ///< Likewise, and the predictor's past begins with that frame.
  keep,
  settle,         ///< As if the state had always been what it is, with no input.
  resume,         ///< The states are the set's, with no input.
  resume_states,  ///< Likewise, but the inputs are kept.
  bounds,         ///< None of that: only the bounds of the coming command are found.
  project,        ///< Nor that: the modes' state becomes that of the actuators' state.
};

constexpr bool has_new_frame(HistoryUpdate update) noexcept {
  return update == HistoryUpdate::advance || update == HistoryUpdate::restart;
}

struct LoopParameters {
  LoopMode mode = LoopMode::open;
  bool resumes = false;  ///< The state, the last command and `closed_frames` are the set's, and not those so far.
  bool keeps_corrections = false;
  bool projects_state = false;  ///< The basis is new, or the set resumes without the modes' states.
  bool has_history = false;
  bool has_bounds = false;
  bool is_pseudo_open = false;
  bool predicts = false;  ///< In a closed loop.
  bool continues_prediction = false;
  bool is_scheduled = false;     ///< Several loops adopt it at a frame that they agree on: see `ScheduledSwap`.
  std::uint32_t amendments = 0;  ///< Sets so far that kept the version of the one before.
  std::uint32_t matrix_bank = 0;
  std::uint32_t ramp_frames = 0;
  std::uint32_t closed_frames = 0;
  PredictorFade fade;
  DisturbanceSequence disturbance;

  /// What the ramp and the guards leave of the gain.
  static constexpr float gain_share(std::uint32_t closed, std::uint32_t ramp, GuardAction guard) noexcept {
    return (closed < ramp ? static_cast<float>(closed + 1) / static_cast<float>(ramp) : 1) * guard.gain_share();
  }

  [[nodiscard]] constexpr FrameParameters for_frame(const FrameRecord& record) const noexcept {
    if (mode == LoopMode::reconstruct) return {};
    const float share = gain_share(closed_frames, ramp_frames, record.guard);
    return {share, record.guard, record.guard.has(GuardAction::mutes) ? nullptr : disturbance.row_at(record.frame),
            predicts ? fade.share(share) : share, closed_frames};
  }

  [[nodiscard]] constexpr bool clears_state() const noexcept {
    return mode == LoopMode::open || mode == LoopMode::parked;
  }

  /// On adopting this set. The plain integrator leaves no history.
  [[nodiscard]] constexpr HistoryUpdate first_update(bool had_history) const noexcept {
    if (clears_state() || projects_state) return HistoryUpdate::settle;
    if (resumes) return keeps_corrections && had_history ? HistoryUpdate::resume_states : HistoryUpdate::resume;
    return had_history ? HistoryUpdate::keep : HistoryUpdate::settle;
  }
};

}  // namespace tau0
