#include "rtc/tools/analysis/wind_fit.hpp"

#include <cmath>

#include "rtc/tools/analysis/curvature.hpp"

namespace tau0::analysis {
namespace {

constexpr std::size_t most_flows = 4;
constexpr double least_flow_share = 0.04;
constexpr double least_explained = 0.2;  // Of what the flows before it have left. Chance explains less.

}  // namespace

double total_variance(std::span<const Flow> flows) {
  double sum = 0;
  for (const Flow& flow : flows) sum += flow.variance;
  return sum;
}

WindFit::WindFit(std::vector<Sample> samples, std::vector<double> weights)
    : samples_(std::move(samples)),
      weights_(std::move(weights)),
      step_m_s_(0.5 / std::ranges::max(samples_, {}, &Sample::lenslets_per_m_s).lenslets_per_m_s) {}

std::vector<double> WindFit::shape_of(Xy velocity_m_s) const {
  std::vector<double> shape(samples_.size());
  std::ranges::transform(samples_, shape.begin(), [&](const Sample& sample) {
    return model_.correlation(sample.offset.x - velocity_m_s.x * sample.lenslets_per_m_s,
                              sample.offset.y - velocity_m_s.y * sample.lenslets_per_m_s);
  });
  return shape;
}

std::vector<double> WindFit::left_by(std::span<const double> values, std::span<const Flow> flows) const {
  std::vector<double> left(values.begin(), values.end());
  for (const Flow& flow : flows) {
    const std::vector<double> shape = shape_of(flow.velocity_m_s);
    for (std::size_t i = 0; i < left.size(); ++i) left[i] -= flow.variance * shape[i];
  }
  return left;
}

std::pair<Flow, double> WindFit::match(std::span<const double> values, Xy velocity_m_s) const {
  const std::vector<double> shape = shape_of(velocity_m_s);
  const double overlap = weighted_dot(weights_, shape, values);
  // A flow whose peak is in no map could explain anything by its skirts.
  if (overlap <= 0 || std::ranges::max(shape) < 0.3) return {Flow{velocity_m_s, 0}, 0};
  const double power = weighted_dot(weights_, shape, shape);
  return {Flow{velocity_m_s, overlap / power}, overlap * overlap / power};
}

Flow WindFit::climb(std::span<const double> values, Xy start_m_s) const {
  auto best = match(values, start_m_s);
  for (double step = step_m_s_ / 2; step > step_m_s_ / 500;) {
    const auto last = best;
    for (const Xy way : {Xy{1, 0}, Xy{-1, 0}, Xy{0, 1}, Xy{0, -1}}) {
      const Xy from = last.first.velocity_m_s;
      const auto trial = match(values, {from.x + step * way.x, from.y + step * way.y});
      if (trial.second > best.second) best = trial;
    }
    if (best.second == last.second) step /= 2;
  }
  return best.first;
}

std::vector<Flow> WindFit::refine(std::span<const double> values, std::vector<Flow> flows) const {
  for (std::size_t round = 0; round < (flows.size() > 1 ? 4 : 1); ++round) {
    for (Flow& flow : flows) {
      flow.variance = 0;
      flow = climb(left_by(values, flows), flow.velocity_m_s);
    }
  }
  return flows;
}

std::vector<Flow> WindFit::search(std::span<const double> values) const {
  std::vector<Flow> flows;
  const auto steps = static_cast<int>(fastest_m_s / step_m_s_);
  while (flows.size() < most_flows) {
    const std::vector<double> left = left_by(values, flows);
    std::pair<Flow, double> best;
    for (int y = -steps; y <= steps; ++y) {
      for (int x = -steps; x <= steps; ++x) {
        if (x * x + y * y > steps * steps) continue;
        if (const auto trial = match(left, {x * step_m_s_, y * step_m_s_}); trial.second > best.second) best = trial;
      }
    }
    std::vector<Flow> more = flows;
    more.push_back(best.first);
    more = refine(values, std::move(more));
    if (std::ranges::min(more, {}, &Flow::variance).variance <= least_flow_share * total_variance(more)) break;
    if (misfit(values, more) > (1 - least_explained) * misfit(values, flows)) break;
    flows = std::move(more);
  }
  std::ranges::sort(flows, std::greater{}, &Flow::variance);
  return flows;
}

double WindFit::misfit(std::span<const double> values, std::span<const Flow> flows) const {
  const std::vector<double> left = left_by(values, flows);
  return weighted_dot(weights_, left, left) / weighted_dot(weights_, values, values);
}

}  // namespace tau0::analysis
