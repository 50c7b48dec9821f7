// What a replaying engine has of the past that the predictor or a filter plug-in remembers. That is not recorded, so
// the engine must have replayed the frames that it came from.
#pragma once

#include "rtc/model/predictor.hpp"
#include "rtc/realtime/loop/loop_parameters.hpp"
#include "rtc/realtime/monitoring/telemetry.hpp"

namespace tau0::recording {

class ReplayPast {
 public:
  /// Whether no number of frames makes up for one that was not replayed.
  static bool is_endless(const System& system, const Parameters& set) {
    if (!set.predictor.is_on() || !set.predictor.states) return system.has_filter_plugin();
    const std::size_t outputs = system.output_count();
    const std::size_t width = outputs + size_of(system, set.predictor).states;
    for (std::span<const float> rows = *set.predictor.states; !rows.empty(); rows = rows.subspan(width)) {
      if (std::ranges::any_of(rows.subspan(outputs, width - outputs), [](float value) { return value != 0; }))
        return true;
    }
    return false;
  }

  void start() noexcept {
    fade_ = {};
    knows_fade_ = true;
  }

  /// For a set that was taken up.
  void follow(const Parameters& set) {
    if (!predicts(set) || set.resumption || (predictor_ && !continues_prediction(*predictor_, set.predictor))) start();
    predictor_ = set.predictor;
  }

  /// For a frame that was sent.
  void follow(const Parameters& set, const EntryHead& head, bool was_replayed) {
    predictor_ = set.predictor;
    const bool is_first = predicts(set) ? knows_fade_ && fade_.frames == 0 : head.closed_frames == 0;
    is_whole_ = was_replayed && (is_whole_ || is_first);
    replayed_frames_ = was_replayed ? replayed_frames_ + 1 : 0;
    if (!predicts(set)) return start();
    fade_.count_command(gain_share(set, head));
    knows_fade_ = knows_fade_ || fade_.frames == 0 || fade_.frames == PredictorFade::all_frames;
  }

  void miss(std::uint32_t frames) noexcept {
    fade_.count_missed(frames);
    knows_fade_ = knows_fade_ || fade_.missed > PredictorFade::longest_gap;
  }

  /// For a frame of the closed loop.
  [[nodiscard]] bool is_known(const System& system, const Parameters& set, const EntryHead& head) const {
    if (!predicts(set)) return !system.has_filter_plugin() || is_whole_ || head.closed_frames == 0;
    if (gain_share(set, head) < 1) return true;
    return knows_fade_ &&
           (fade_.share(1) == 0 || is_whole_ || (replayed_frames_ > predictor_depth && !is_endless(system, set)));
  }

  [[nodiscard]] std::uint32_t predicted_frames() const noexcept { return fade_.frames; }

 private:
  static bool predicts(const Parameters& set) noexcept { return set.mode == LoopMode::closed && set.predictor.is_on(); }
  static float gain_share(const Parameters& set, const EntryHead& head) noexcept {
    return LoopParameters::gain_share(head.closed_frames, set.ramp_frames, head.guard());
  }

  std::optional<Predictor> predictor_;  ///< That of the last set, if that is known.
  PredictorFade fade_;                  ///< Unless it is known, the loop's had at least these frames.
  bool knows_fade_ = false;
  bool is_whole_ = false;  ///< Every frame since the past began was replayed.
  std::uint64_t replayed_frames_ = 0;
};

}  // namespace tau0::recording
