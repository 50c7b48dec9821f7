#include "kernels/reference/reference_model.hpp"

#include <algorithm>
#include <utility>

#include "rtc/model/limits.hpp"

namespace tau0 {

using reference::Values;

ReferenceModel::ReferenceModel(const System& system)
    : system_(system),
      sensor_verdicts_(system.sensors.size()),
      slopes_(system.slope_count()),
      fluxes_(system.slope_count()),
      command_(system.actuator_count()),
      history_{std::vector(history_depth, command_), std::vector(history_depth, command_)} {}

void ReferenceModel::adopt(const Parameters& parameters) noexcept {
  if (parameters_ == nullptr) std::ranges::copy(shape_at_start(system_, parameters), command_.begin());
  parameters_ = &parameters;
  const Values zeros(command_.size());
  const auto settle = [&](const Values& state) {
    history_ = {std::vector(history_depth, state), std::vector(history_depth, zeros)};
  };
  if (!std::exchange(had_history_, has_history(system_, parameters))) settle(history_.states[0]);
  if (parameters.mode != LoopMode::closed) closed_frames_ = 0;
  if (const auto& resumption = parameters.resumption) {
    std::ranges::copy(resumption->command, command_.begin());
    if (!resumption->keeps_corrections) settle(zeros);
    Values state = zeros;
    for (std::size_t k = 0; k < history_depth; ++k) {
      if (k * state.size() < resumption->state.size())
        std::copy_n(&resumption->state[k * state.size()], state.size(), state.begin());
      history_.states[k] = state;
    }
    closed_frames_ = resumption->closed_frames;
  }
  if (parameters.mode == LoopMode::open || parameters.mode == LoopMode::parked) settle(zeros);
}

void ReferenceModel::measure(std::size_t sensor, const std::byte* pixels) noexcept {
  const Sensor& own = system_.sensors[sensor];
  const std::size_t first = system_.first_slope(sensor);
  sensor_verdicts_[sensor] = reference::measure(own, parameters_->sensors[sensor], pixels,
                                                std::span(slopes_).subspan(first, own.slope_count()),
                                                std::span(fluxes_).subspan(first, own.subapertures.size()));
}

bool ReferenceModel::move_to(Values state, const Values& base, GuardAction guard) noexcept {
  std::ranges::transform(state, base, state.begin(), std::plus());
  if (!std::ranges::all_of(state, reference::fits_f32)) return false;
  command_ = reference::limit(system_, *parameters_, std::move(state), command_, guard.has(GuardAction::walks));
  return true;
}

Verdict ReferenceModel::control(std::uint32_t frame, GuardAction guard) noexcept {
  const Parameters& set = *parameters_;
  const Verdict not_finite{Outcome::held_non_finite};
  if (set.mode == LoopMode::parked) return {Outcome::held_parked};
  const Verdict verdict = reference::check_sensors(sensor_verdicts_, set.mode);
  if (verdict.outcome != Outcome::sent) return verdict;
  const Values base = reference::base_at(set, frame, !guard.has(GuardAction::mutes));
  if (set.mode == LoopMode::open || set.mode == LoopMode::hold)
    return move_to(history_.states[0], base, guard) ? verdict : not_finite;

  Values input = reference::reconstruct(system_, set, slopes_, history_);
  if (!std::ranges::all_of(input, reference::fits_f32)) return not_finite;
  if (set.mode == LoopMode::reconstruct) {
    history_.states[0] = command_ = input;
    return verdict;
  }
  for (double& value : input) value *= reference::feedback_gain(set, closed_frames_) * guard.gain_share();
  Values state = reference::filter(system_, set, input, history_);
  reference::add_offloads(system_, set, history_.states[0], state);
  reference::remove_past_piston(system_, set, input, state);
  if (!move_to(state, base, guard)) return not_finite;

  std::ranges::transform(command_, base, state.begin(), std::minus());
  history_.states.insert(history_.states.begin(), std::move(state));
  history_.inputs.insert(history_.inputs.begin(), std::move(input));
  history_.states.pop_back();
  history_.inputs.pop_back();
  ++closed_frames_;
  return verdict;
}

}  // namespace tau0
