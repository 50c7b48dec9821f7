// The control law's state between two frames, as far as a recording tells.
#pragma once

#include <cmath>

#include "rtc/formats/recording/frame_reader.hpp"
#include "rtc/formats/recording/replay_past.hpp"
#include "rtc/model/limits.hpp"

namespace tau0::recording {

inline const float* disturbance_at(const Disturbance& disturbance, std::uint32_t frame,
                                   std::size_t actuators) noexcept {
  if (!disturbance.sequence) return nullptr;
  const auto rows = static_cast<std::uint32_t>(disturbance.sequence->size() / actuators);
  return DisturbanceSequence{disturbance.sequence->data(), static_cast<std::uint32_t>(actuators), rows,
                             disturbance.first_frame, rows * disturbance.repeat}
      .row_at(frame);
}

/// The states follow from the commands. A filter's past inputs are not recorded, so only an engine that has replayed
/// their frames has them.
class ReplayState {
 public:
  /// The system must outlive this.
  explicit ReplayState(const System& system) : system_(system) {}

  void forget() {
    command_ = states_ = modes_ = {};
    known_corrections_ = 0;
    are_corrections_zero_ = false;
    past_ = {};
    knows_sensor_filters_ = false;
  }

  void start(const Parameters& set) {
    command_ = shape_at_start(system_, set);
    states_.assign(command_.size(), 0);
    modes_.assign(system_.modes, 0);
    fill_history();
    past_.start();
  }

  /// For a set that was taken up.
  void follow(const Parameters& set, bool has_new_basis) {
    past_.follow(set);
    if (set.resumption) command_ = set.resumption->command;
    const bool is_cleared = set.mode == LoopMode::open || set.mode == LoopMode::parked;
    if (is_cleared) states_.assign(system_.actuator_count(), 0);
    if (is_cleared) modes_.assign(system_.modes, 0);
    if (has_new_basis && !is_cleared) modes_.clear();
    if (is_cleared || has_new_basis || !has_history(system_, set)) fill_history();
  }

  /// For a frame that was sent.
  void follow(const Parameters& set, const RecordedFrame& frame, bool was_replayed) {
    past_.follow(set, frame.head, was_replayed);
    knows_sensor_filters_ = was_replayed && (knows_sensor_filters_ || frame.head.closed_frames == 0);
    command_ = frame.command;
    if (awaits_projection() && set.mode != LoopMode::closed) take_projection(frame.modal_command);
    if (set.mode == LoopMode::hold) return;
    std::vector<float> state(command_.size());
    const float* disturbance = frame.head.guard().has(GuardAction::mutes)
                                   ? nullptr
                                   : disturbance_at(set.disturbance, frame.head.frame, state.size());
    for (std::size_t a = 0; set.mode == LoopMode::closed && a < state.size(); ++a)
      state[a] = command_[a] - (disturbance == nullptr ? set.base(a) : set.base(a) + disturbance[a]);
    push(states_, state);
    push(modes_, frame.modal_command);
    if (set.mode != LoopMode::closed || !has_history(system_, set)) return fill_history();
    known_corrections_ = was_replayed ? known_corrections_ + 1 : 0;
    are_corrections_zero_ = false;
  }

  void miss(std::uint32_t frames) noexcept { past_.miss(frames); }

  /// After a new basis: the modes are those of the actuators' state, which only an engine can tell to the bit.
  [[nodiscard]] bool awaits_projection() const noexcept {
    return system_.modes > 0 && modes_.empty() && knows_states(1);
  }
  void take_projection(std::span<const float> coefficients) {
    modes_.assign(coefficients.begin(), coefficients.end());
    repeat(modes_, system_.modes);
  }

  /// Whether a replay would give the next frame's filter its right input.
  [[nodiscard]] bool knows_correction(const Parameters& set) const {
    if (set.predictor.is_on()) return knows_states(static_cast<std::size_t>(std::ceil(set.predictor.delay_frames)));
    const PseudoOpenLoop& polc = set.pseudo_open_loop;
    return knows_states(polc.product ? static_cast<std::size_t>(std::ceil(polc.delay_frames)) : 1);
  }

  /// Whether it would give the right command.
  [[nodiscard]] bool is_known(const Parameters& set, const EntryHead& head) const {
    if (set.mode != LoopMode::closed) return knows_states(1);
    if (!past_.is_known(system_, set, head)) return false;
    if (filters_sensors(set) && !knows_sensor_filters_ && head.closed_frames > 0) return false;
    return knows_correction(set) && std::ranges::all_of(set.laws, [&](const MirrorLaw& law) {
             return knows_states(law.denominator.size() - 1) && known_corrections_ >= law.numerator.size() - 1;
           });
  }

  /// Whether no number of frames makes up for one that was not replayed.
  [[nodiscard]] bool is_endless(const Parameters& set) const {
    return ReplayPast::is_endless(system_, set) || filters_sensors(set);
  }

  [[nodiscard]] Resumption at(const EntryHead& head) const {
    return {command_, states_, head.closed_frames, !are_corrections_zero_, modes_, past_.predicted_frames()};
  }

 private:
  static bool filters_sensors(const Parameters& set) {
    return std::ranges::any_of(set.sensors, [](const SensorCalibration& own) { return own.filter_order() > 0; });
  }

  static void push(std::vector<float>& states, std::span<const float> newest) {
    states.insert(states.begin(), newest.begin(), newest.end());
    states.resize(std::min(states.size(), history_depth * newest.size()));
  }
  static void repeat(std::vector<float>& states, std::size_t size) {
    if (!states.empty()) states.resize(history_depth * size);
    for (std::size_t i = size; i < states.size(); ++i) states[i] = states[i - size];
  }

  /// As if the state had always been the newest, with no correction.
  void fill_history() {
    repeat(states_, system_.actuator_count());
    repeat(modes_, system_.modes);
    known_corrections_ = history_depth;
    are_corrections_zero_ = true;
  }

  [[nodiscard]] bool knows_states(std::size_t count) const noexcept {
    return !command_.empty() && states_.size() >= count * command_.size() &&
           (modes_.empty() || modes_.size() >= count * system_.modes);
  }

  const System& system_;
  std::vector<float> command_;  ///< Empty if it is not known.
  std::vector<float> states_;   ///< Those that are known, the newest first.
  std::vector<float> modes_;    ///< Likewise. With none, an engine projects the newest of those.
  ReplayPast past_;
  std::size_t known_corrections_ = 0;
  bool are_corrections_zero_ = false;
  bool knows_sensor_filters_ = false;  ///< Every frame since the loop closed was replayed.
};

}  // namespace tau0::recording
