#include "rtc/tools/analysis/wind_fit.hpp"

#include <cmath>

#include "rtc/tools/analysis/curvature.hpp"

namespace tau0::analysis {
namespace {

constexpr std::size_t most_wind_layers = 4;
constexpr double least_layer_share = 0.04;
constexpr double least_explained = 0.2;  // Of what the earlier layers have left. Noise explains less.

}  // namespace

double total_variance(std::span<const WindLayer> layers) {
  double sum = 0;
  for (const WindLayer& layer : layers) sum += layer.variance;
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

std::vector<double> WindFit::residuals_of(std::span<const double> values, std::span<const WindLayer> layers) const {
  std::vector<double> left(values.begin(), values.end());
  for (const WindLayer& layer : layers) {
    const std::vector<double> shape = shape_of(layer.velocity_m_s);
    for (std::size_t i = 0; i < left.size(); ++i) left[i] -= layer.variance * shape[i];
  }
  return left;
}

std::pair<WindLayer, double> WindFit::match(std::span<const double> values, Xy velocity_m_s) const {
  const std::vector<double> shape = shape_of(velocity_m_s);
  const double overlap = weighted_dot(weights_, shape, values);
  // A layer whose peak is in no map could explain anything by its wings.
  if (overlap <= 0 || std::ranges::max(shape) < 0.3) return {WindLayer{velocity_m_s, 0}, 0};
  const double power = weighted_dot(weights_, shape, shape);
  return {WindLayer{velocity_m_s, overlap / power}, overlap * overlap / power};
}

WindLayer WindFit::pattern_search(std::span<const double> values, Xy start_m_s) const {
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

std::vector<WindLayer> WindFit::refine(std::span<const double> values, std::vector<WindLayer> layers) const {
  for (std::size_t round = 0; round < (layers.size() > 1 ? 4 : 1); ++round) {
    for (WindLayer& layer : layers) {
      layer.variance = 0;
      layer = pattern_search(residuals_of(values, layers), layer.velocity_m_s);
    }
  }
  return layers;
}

std::vector<WindLayer> WindFit::search(std::span<const double> values) const {
  std::vector<WindLayer> layers;
  const auto steps = static_cast<int>(fastest_m_s / step_m_s_);
  while (layers.size() < most_wind_layers) {
    const std::vector<double> left = residuals_of(values, layers);
    std::pair<WindLayer, double> best;
    for (int y = -steps; y <= steps; ++y) {
      for (int x = -steps; x <= steps; ++x) {
        if (x * x + y * y > steps * steps) continue;
        if (const auto trial = match(left, {x * step_m_s_, y * step_m_s_}); trial.second > best.second) best = trial;
      }
    }
    std::vector<WindLayer> more = layers;
    more.push_back(best.first);
    more = refine(values, std::move(more));
    if (std::ranges::min(more, {}, &WindLayer::variance).variance <= least_layer_share * total_variance(more)) break;
    if (misfit(values, more) > (1 - least_explained) * misfit(values, layers)) break;
    layers = std::move(more);
  }
  std::ranges::sort(layers, std::greater{}, &WindLayer::variance);
  return layers;
}

double WindFit::misfit(std::span<const double> values, std::span<const WindLayer> layers) const {
  const std::vector<double> left = residuals_of(values, layers);
  return weighted_dot(weights_, left, left) / weighted_dot(weights_, values, values);
}

}  // namespace tau0::analysis
