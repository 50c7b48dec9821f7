#include "rtc/tools/prediction/integrator.hpp"

#include <cmath>
#include <numbers>

namespace tau0::prediction {
namespace {

constexpr double gain_margin = 1.4;

/// The state that frame n sees. `state_of(n)` is the one after frame n, for n from 0.
template <class StateOf>
double delayed(StateOf state_of, std::size_t frame, double delay_frames, double first_state) {
  const auto at = [&](double lag) {
    return static_cast<double>(frame) < lag ? first_state : state_of(frame - static_cast<std::size_t>(lag));
  };
  const double whole = std::floor(delay_frames);
  return at(whole) + (delay_frames - whole) * (at(whole + 1) - at(whole));
}

}  // namespace

algebra::Dense integrator_residual(const LoopModel& model, const algebra::Dense& coefficients, double gain) {
  algebra::Dense states(coefficients.rows, coefficients.columns);
  algebra::Dense residual = states;
  for (std::size_t n = 0; n < states.rows; ++n) {
    for (std::size_t k = 0; k < states.columns; ++k) {
      const auto state_of = [&](std::size_t frame) { return states(frame, k); };
      residual(n, k) = coefficients(n, k) - delayed(state_of, n, model.delay_frames, coefficients(0, k));
      states(n, k) = model.retentions[k] * (n > 0 ? states(n - 1, k) : coefficients(0, k)) +
                     gain * model.gains[k] * residual(n, k);
    }
  }
  return residual;
}

std::vector<double> gains_to_try(const LoopModel& model) {
  constexpr std::size_t count = 14;
  const double unstable = 2 * std::sin(std::numbers::pi / (4 * model.delay_frames - 2));
  const double highest = std::min(unstable / gain_margin, 1.0) / std::ranges::max(model.gains);
  std::vector<double> gains;
  for (std::size_t i = 1; i <= count; ++i) gains.push_back(highest * static_cast<double>(i) / count);
  return gains;
}

std::vector<double> integrator_response(double gain, double retention, double delay_frames, std::size_t frames) {
  std::vector<double> states{gain};
  for (std::size_t n = 1; n <= frames; ++n)
    states.push_back(retention * states.back() -
                     gain * delayed([&](std::size_t i) { return states[i]; }, n, delay_frames, 0));
  const double missing = gain > 0 ? gain / (1 - retention + gain) - std::reduce(states.begin(), states.end()) : 0;
  for (double& state : std::span(states).subspan(1)) state += missing / static_cast<double>(frames);
  return states;
}

}  // namespace tau0::prediction
