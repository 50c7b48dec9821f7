#include "rtc/tools/prediction/kalman_model.hpp"

#include <algorithm>
#include <limits>
#include <utility>

#include "rtc/base/algebra/dense.hpp"

namespace tau0::prediction::lqg {
namespace {

std::vector<Bounded*> parameters_of(Model& model) {
  std::vector all{&model.noise, &model.position_drive, &model.velocity_drive, &model.velocity_decay};
  for (Resonance& one : model.resonances) all.insert(all.end(), {&one.frequency, &one.decay, &one.drive});
  return all;
}

/// Parameters × residuals. A row is zero if its parameter is at a bound and the descent leads beyond it.
algebra::Dense jacobian_of(Model model, const Residuals& residuals, const std::vector<double>& here) {
  constexpr double step = 1e-4;
  const std::vector<Bounded*> parameters = parameters_of(model);
  algebra::Dense jacobian(parameters.size(), here.size());
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    Bounded& parameter = *parameters[i];
    if (parameter.least == parameter.most) continue;
    const double value = std::exchange(parameter.value, parameter.value * (1 + step));
    const std::vector<double> there = residuals(model);
    parameter.value = value;
    for (std::size_t k = 0; k < there.size(); ++k) jacobian(i, k) = (there[k] - here[k]) / step;
    const bool would_fall = algebra::dot(jacobian.row(i), here) > 0;
    if (would_fall ? value <= parameter.least : value >= parameter.most) algebra::scale(jacobian.row(i), 0);
  }
  return jacobian;
}

Model stepped(Model model, algebra::Dense gradient, algebra::Dense curvature, double damping) {
  constexpr double longest_step = 2;
  for (std::size_t i = 0; i < curvature.rows; ++i) curvature(i, i) += damping;
  if (!algebra::divide_by_positive(gradient, std::move(curvature))) return model;
  const std::vector<Bounded*> parameters = parameters_of(model);
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    Bounded& parameter = *parameters[i];
    const double factor = std::exp(-std::clamp(gradient.values[i], -longest_step, longest_step));
    parameter.value = std::clamp(parameter.value * factor, parameter.least, parameter.most);
  }
  return model;
}

}  // namespace

std::vector<double> Model::power(const std::vector<Bin>& bins) const {
  std::vector<double> sum(bins.size());
  const double slowing = velocity_pole();
  for (std::size_t k = 0; k < bins.size(); ++k) {
    const double velocity = velocity_drive.value / std::norm(1.0 - slowing * bins[k].delay);
    sum[k] = noise.value + (position_drive.value + velocity) / std::norm(1.0 - bins[k].delay);
  }
  for (const Resonance& resonance : resonances) {
    const std::complex<double> pole = resonance.pole();
    for (std::size_t k = 0; k < bins.size(); ++k) sum[k] += resonance.power(pole, bins[k].delay);
  }
  return sum;
}

double sum_of_squares(const std::vector<double>& residuals) {
  return residuals.empty() ? std::numeric_limits<double>::infinity() : algebra::dot(residuals, residuals);
}

double fit(Model& model, const Residuals& residuals, const Convergence& convergence) {
  constexpr int most_trials = 8;
  std::vector<double> here = residuals(model);
  double cost = sum_of_squares(here);
  const auto tolerance = [&] { return convergence.gain + convergence.share * cost; };
  double damping = 10 * tolerance();
  int small_gains = 0;
  for (int step = 0; step < convergence.most_steps && small_gains < 2 && std::isfinite(cost); ++step) {
    const algebra::Dense jacobian = jacobian_of(model, residuals, here);
    const algebra::Dense curvature = algebra::product(jacobian, algebra::transposed(jacobian));
    const algebra::Dense gradient = algebra::product({here, here.size()}, algebra::transposed(jacobian));
    const double before = cost;
    for (int trial = 0; trial < most_trials && cost == before; ++trial) {
      Model moved = stepped(model, gradient, curvature, damping);
      std::vector<double> there = residuals(moved);
      const bool is_better = sum_of_squares(there) < cost;
      damping *= is_better ? 0.2 : 8;
      if (!is_better) continue;
      model = std::move(moved);
      here = std::move(there);
      cost = sum_of_squares(here);
    }
    small_gains = before - cost < tolerance() ? small_gains + 1 : 0;
  }
  return cost;
}

}  // namespace tau0::prediction::lqg
