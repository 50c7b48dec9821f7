#include "kernels/reference/reference_model.hpp"

#include <algorithm>
#include <utility>

#include "rtc/base/ranges.hpp"
#include "rtc/model/limits.hpp"
#include "rtc/model/predictor.hpp"

namespace tau0 {

using reference::History;
using reference::Values;

namespace {

bool are_finite(const Values& values) noexcept {
  return std::ranges::all_of(values, reference::fits_f32);
}

}  // namespace

ReferenceModel::ReferenceModel(const System& system)
    : system_(system),
      sensor_verdicts_(system.sensors.size()),
      slopes_(system.slope_count()),
      weighted_(system.slope_count()),
      sensor_pasts_(system.sensors.size()),
      fluxes_(system.slope_count()),
      command_(system.actuator_count()),
      residual_(system.modes),
      history_(History::settled(command_)),
      modes_(History::settled(residual_)) {}

void ReferenceModel::adopt(const Parameters& parameters) noexcept {
  if (parameters_ == nullptr) std::ranges::copy(shape_at_start(system_, parameters), command_.begin());
  parameters_ = &parameters;
  bool lacks_modes = std::exchange(basis_, parameters.modal.basis) != parameters.modal.basis;
  if (!std::exchange(had_history_, has_history(system_, parameters))) history_ = History::settled(history_.states[0]);
  if (parameters.mode != LoopMode::closed) closed_frames_ = 0;
  if (!continues_prediction(std::exchange(predictor_, parameters.predictor), parameters.predictor) ||
      parameters.mode != LoopMode::closed)
    predicted_frames_ = 0;
  if (const auto& resumption = parameters.resumption) {
    std::ranges::copy(resumption->command, command_.begin());
    history_.resume(resumption->state, resumption->keeps_corrections);
    modes_.resume(resumption->modes, resumption->keeps_corrections);
    lacks_modes = system_.modes > 0 && resumption->modes.empty();
    closed_frames_ = resumption->closed_frames;
    predicted_frames_ = resumption->predicted_frames;
    missed_frames_ = 0;
  }
  const bool is_cleared = parameters.mode == LoopMode::open || parameters.mode == LoopMode::parked;
  if (!is_cleared && !lacks_modes) return;
  history_ = History::settled(is_cleared ? Values(command_.size()) : history_.states[0]);
  Values modes(system_.modes);
  reference::add_modes_of(parameters, history_.states[0], modes);
  modes_ = History::settled(modes);
}

void ReferenceModel::measure(std::size_t sensor, const std::byte* pixels) noexcept {
  const Sensor& own = system_.sensors[sensor];
  const std::size_t first = system_.first_slope(sensor);
  const auto slopes = std::span(slopes_).subspan(first, own.slope_count());
  const auto fluxes = std::span(fluxes_).subspan(first, own.subapertures.size());
  Verdict& verdict = sensor_verdicts_[sensor] = {Outcome::held_missing};
  if (pixels != nullptr) verdict = reference::measure(own, parameters_->sensors[sensor], pixels, slopes, fluxes);
  if (!reference::is_lost(own, verdict)) return;
  std::ranges::fill(slopes, -0.0);
  if (verdict.outcome != Outcome::held_dark) std::ranges::fill(fluxes, 0);
}

std::vector<reference::SensorPast> ReferenceModel::weigh_sensors(const SensorInputs& inputs) noexcept {
  std::vector<reference::SensorPast> pasts = sensor_pasts_;
  for (std::size_t s = 0; s < pasts.size(); ++s) {
    const SensorCalibration& calibration = parameters_->sensors[s];
    const std::size_t first = system_.first_slope(s);
    const double share = system_.sensors[s].is_optional ? 1 - inputs.cuts[s] / double{SensorInputs::full_cut} : 1;
    if (closed_frames_ == 0 || !system_.sensors[s].has_filter()) pasts[s] = {};
    pasts[s].take(calibration, std::span(slopes_).subspan(first, system_.sensors[s].slope_count()),
                  inputs.is_renewed(s));
    const bool is_used = share > 0 && !reference::is_lost(system_.sensors[s], sensor_verdicts_[s]);
    std::ranges::transform(pasts[s].outputs[0], &weighted_[first],
                           [&](double slope) { return is_used ? share * calibration.gain * slope : 0; });
    if (!is_used) pasts[s] = {};
  }
  return pasts;
}

bool ReferenceModel::move_to(Values state, const Values& base, GuardAction guard) noexcept {
  std::ranges::transform(state, base, state.begin(), std::plus());
  if (!are_finite(state)) return false;
  command_ = reference::limit(system_, *parameters_, std::move(state), command_, guard.has(GuardAction::walks));
  return true;
}

Verdict ReferenceModel::control(std::uint32_t frame, GuardAction guard, const SensorInputs& inputs) noexcept {
  if (parameters_->mode == LoopMode::parked) return {Outcome::held_parked};
  const Verdict verdict = reference::check_sensors(system_, sensor_verdicts_, parameters_->mode);
  if (verdict.outcome != Outcome::sent) return verdict;
  std::vector<reference::SensorPast> pasts = weigh_sensors(inputs);
  if (!run_law(frame, guard)) return {Outcome::held_non_finite};
  sensor_pasts_ = std::move(pasts);
  return verdict;
}

bool ReferenceModel::run_law(std::uint32_t frame, GuardAction guard) noexcept {
  const Parameters& set = *parameters_;
  const Values base = reference::base_at(set, frame, !guard.has(GuardAction::mutes));
  if (system_.modes > 0) residual_ = reference::reconstruct_modes(set, weighted_);
  if (set.mode == LoopMode::open || set.mode == LoopMode::hold) return move_to(history_.states[0], base, guard);

  Values input = system_.modes > 0 ? Values(base.size()) : reference::reconstruct(system_, set, weighted_, history_);
  if (!are_finite(input) || !are_finite(residual_)) return false;
  if (set.mode != LoopMode::reconstruct) return close_loop(input, base, guard);
  history_.states[0] = command_ = input;
  return true;
}

bool ReferenceModel::close_loop(Values& input, const Values& base, GuardAction guard) noexcept {
  const Parameters& set = *parameters_;
  const double gain = reference::feedback_gain(set, closed_frames_) * guard.gain_share();
  if (system_.modes == 0) residual_ = input;
  const bool has_all_gain = closed_frames_ + 1 >= set.ramp_frames && guard.gain_share() == 1;
  if (missed_frames_ > 2) predicted_frames_ = 0;
  Values signal;
  if (predictor_.is_on()) {
    seen_ = reference::seen_of_mirrors(system_, set, history_);
    signal = reference::open_loop_signal(set, seen_, residual_);
  }
  const auto blend = [&](Values& state) {
    if (!predictor_.is_on() || !has_all_gain) return;
    const double share = std::clamp((static_cast<double>(predicted_frames_) - 16) / 32, 0.0, 1.0);
    past_.blend(predictor_, signal, mapped(replaced_outputs(system_, set), [&](float is) { return is * share; }),
                state);
  };
  for (double& value : input) value *= gain;
  Values wanted = reference::filter(system_, set, input, history_);
  reference::add_offloads(system_, set, history_.states[0], wanted);
  reference::remove_past_piston(system_, set, input, wanted);
  reference::ModalStep step;
  if (system_.modes == 0) blend(wanted);
  if (system_.modes > 0) {
    step = reference::filter_modes(system_, set, residual_, gain, modes_, history_, blend);
    std::ranges::transform(wanted, reference::project_modes(system_, set, step.state), wanted.begin(), std::plus());
  }
  if (!are_finite(step.wanted) || !move_to(wanted, base, guard)) return false;

  Values state(wanted.size());
  std::ranges::transform(command_, base, state.begin(), std::minus());
  std::ranges::transform(state, wanted, wanted.begin(), std::minus());
  reference::add_modes_of(set, wanted, step.state);
  for (std::size_t k = 0; k < system_.modes; ++k)
    step.state[k] = std::clamp(step.state[k], step.lowest[k], step.highest[k]);
  history_.advance(std::move(state), std::move(input));
  modes_.advance(std::move(step.state), std::move(step.input));
  if (predictor_.is_on()) past_.advance(predictor_, signal, predicted_frames_ == 0);
  predicted_frames_ = predictor_.is_on() && has_all_gain ? predicted_frames_ + 1 : 0;
  missed_frames_ = 0;
  ++closed_frames_;
  return true;
}

}  // namespace tau0
