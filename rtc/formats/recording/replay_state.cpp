#include "rtc/formats/recording/replay_state.hpp"

#include <cmath>

#include "rtc/realtime/loop/loop_parameters.hpp"

namespace tau0::recording {
namespace {

const float* disturbance_at(const Disturbance& disturbance, std::uint32_t frame, std::size_t actuators) noexcept {
  if (!disturbance.sequence) return nullptr;
  const auto rows = static_cast<std::uint32_t>(disturbance.sequence->size() / actuators);
  return DisturbanceSequence{disturbance.sequence->data(), static_cast<std::uint32_t>(actuators), rows,
                             disturbance.first_frame, rows * disturbance.repeat}
      .row_at(frame);
}

}  // namespace

void ReplayState::forget() {
  command_ = states_ = {};
  known_corrections_ = 0;
  are_corrections_zero_ = false;
}

void ReplayState::fill_history() {
  const std::size_t actuators = system_.actuator_count();
  if (!states_.empty()) states_.resize(history_depth * actuators);
  for (std::size_t i = actuators; i < states_.size(); ++i) states_[i] = states_[i - actuators];
  known_corrections_ = history_depth;
  are_corrections_zero_ = true;
}

void ReplayState::start(const Parameters& set) {
  command_ = shape_at_start(system_, set);
  states_.assign(command_.size(), 0);
  fill_history();
}

void ReplayState::follow(const Parameters& set) {
  if (set.resumption) command_ = set.resumption->command;
  const bool is_cleared = set.mode == LoopMode::open || set.mode == LoopMode::parked;
  if (is_cleared) states_.assign(system_.actuator_count(), 0);
  if (is_cleared || !has_history(system_, set)) fill_history();
}

void ReplayState::follow(const Parameters& set, const RecordedFrame& frame, bool was_replayed) {
  command_ = frame.command;
  if (set.mode == LoopMode::hold) return;
  std::vector<float> state(command_.size());
  const float* disturbance = disturbance_at(set.disturbance, frame.head.frame, state.size());
  for (std::size_t a = 0; set.mode == LoopMode::closed && a < state.size(); ++a)
    state[a] = command_[a] - (disturbance == nullptr ? set.base(a) : set.base(a) + disturbance[a]);
  states_.insert(states_.begin(), state.begin(), state.end());
  states_.resize(std::min(states_.size(), history_depth * state.size()));
  if (set.mode != LoopMode::closed || !has_history(system_, set)) return fill_history();
  known_corrections_ = was_replayed ? known_corrections_ + 1 : 0;
  are_corrections_zero_ = false;
}

bool ReplayState::knows_correction(const Parameters& set) const {
  const PseudoOpenLoop& polc = set.pseudo_open_loop;
  return knows_states(polc.product ? static_cast<std::size_t>(std::ceil(polc.delay_frames)) : 1);
}

bool ReplayState::is_known(const Parameters& set) const {
  if (set.mode != LoopMode::closed) return knows_states(1);
  return knows_correction(set) && std::ranges::all_of(set.laws, [&](const MirrorLaw& law) {
           return knows_states(law.denominator.size() - 1) && known_corrections_ >= law.numerator.size() - 1;
         });
}

Resumption ReplayState::at(const EntryHead& head) const {
  return {command_, states_, head.closed_frames, !are_corrections_zero_};
}

}  // namespace tau0::recording
