// What the frame loop itself knows of a parameter set, and what it makes of that for each frame. Real-time, on the
// processor or the GPU.
#pragma once

#include <cstddef>
#include <cstdint>

#include "rtc/model/kinds.hpp"

namespace tau0 {

/// What changes in the control law from one frame to the next.
struct FrameParameters {
  float gain_share = 1;
  const float* disturbance = nullptr;  ///< For each actuator, in the engine's memory; or null.
};

/// A disturbance as an engine holds it.
struct DisturbanceSequence {
  const float* values = nullptr;
  std::uint32_t row_floats = 0;
  std::uint32_t rows = 0;
  std::uint32_t first_frame = 0;
  std::uint32_t frames = 0;  ///< Of all repeats together.
};

/// How a law that looks back comes by its past, before it works out its terms for the coming frame.
enum class HistoryUpdate : std::uint8_t {
  advance,  ///< A command was sent, and all moves back by a frame.
  keep,
  settle,         ///< As if the state had always been what it is, with no correction.
  resume,         ///< The states are the set's, with no correction.
  resume_states,  ///< Likewise, but the corrections are kept.
};

struct LoopParameters {
  LoopMode mode = LoopMode::open;
  bool resumes = false;  ///< The state, the last command and `closed_frames` are the set's, and not those so far.
  bool keeps_corrections = false;
  bool has_history = false;
  bool is_pseudo_open = false;
  bool is_scheduled = false;  ///< Several loops take it up at a frame that they agree on: see `ScheduledSwap`.
  std::uint32_t matrix_bank = 0;
  std::uint32_t ramp_frames = 0;
  std::uint32_t closed_frames = 0;
  DisturbanceSequence score;

  [[nodiscard]] constexpr FrameParameters cue_for(std::uint32_t frame) const noexcept {
    FrameParameters cue;
    if (mode == LoopMode::reconstruct) return cue;
    if (closed_frames < ramp_frames)
      cue.gain_share = static_cast<float>(closed_frames + 1) / static_cast<float>(ramp_frames);
    // Before the first frame, the difference wraps round to a large number.
    if (const std::uint32_t played = frame - score.first_frame; played < score.frames)
      cue.disturbance = score.values + std::size_t{played % score.rows} * score.row_floats;
    return cue;
  }

  [[nodiscard]] constexpr bool clears_state() const noexcept {
    return mode == LoopMode::open || mode == LoopMode::parked;
  }

  /// On taking this set up after that one.
  constexpr void go_on_from(const LoopParameters& before) noexcept {
    if (!resumes && mode == LoopMode::closed) closed_frames = before.closed_frames;
  }
  /// After a command was sent: whether the law has moved on.
  constexpr bool count_command() noexcept {
    if (mode == LoopMode::closed && closed_frames < UINT32_MAX) ++closed_frames;
    return mode == LoopMode::closed;
  }

  /// On taking this set up. The plain integrator keeps no past.
  [[nodiscard]] constexpr HistoryUpdate recall(bool has_past) const noexcept {
    if (clears_state()) return HistoryUpdate::settle;
    if (resumes) return keeps_corrections && has_past ? HistoryUpdate::resume_states : HistoryUpdate::resume;
    return has_past ? HistoryUpdate::keep : HistoryUpdate::settle;
  }
};

}  // namespace tau0
