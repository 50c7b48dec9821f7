#include "rtc/tools/analysis/pair_fit.hpp"

#include <cmath>
#include <numeric>

#include "rtc/base/error.hpp"
#include "rtc/tools/analysis/slope_model.hpp"

namespace tau0::analysis {
namespace {

constexpr int outer_scale_steps = 24;
constexpr int finer_steps = 32;
constexpr double weighting_outer_scale = 3;  // In diameters.
/// A bin's independent error, as from the model, over the sampling error of the nearest pairs.
constexpr double own_error_share = 0.3;
/// Likewise, of a constant that is expected.
constexpr double constant_error_share = 0.7;

double outer_scale_at(double step) {
  return PairFit::least_outer_scale *
         std::pow(PairFit::most_outer_scale / PairFit::least_outer_scale, step / outer_scale_steps);
}

std::vector<double> model_variances(const reconstruction::VonKarman& model, std::span<const Point> separations) {
  std::vector<double> variances;
  for (const Point apart : separations)
    variances.push_back(2 * (slope_covariance(model, 0, 0) - slope_covariance(model, apart.x, apart.y)));
  return variances;
}

/// For Gaussian slopes, the covariance of two bins follows from the autocorrelation of the slopes' covariance.
algebra::Dense covariance_of_bins(int across, std::span<const Point> separations) {
  const auto side = 3 * static_cast<std::size_t>(across) + 1;
  const auto model = lenslet_turbulence(weighting_outer_scale * across, 4.5 * across);
  algebra::Dense slopes(side, side);
  for (std::size_t y = 0; y < side; ++y) {
    for (std::size_t x = 0; x < side; ++x)
      slopes(y, x) = slope_covariance(model, static_cast<double>(x), static_cast<double>(y));
  }
  const auto at = [](auto& table, int x, int y) -> double& {
    return table(static_cast<std::size_t>(std::abs(y)), static_cast<std::size_t>(std::abs(x)));
  };
  algebra::Dense known(side, side);
  const auto twice = [&](int x, int y) {
    double& sum = at(known, x, y);
    if (sum != 0) return sum;
    for (int v = -2 * across; v <= 2 * across; ++v) {
      for (int u = -2 * across; u <= 2 * across; ++u) sum += at(slopes, u, v) * at(slopes, u + x, v + y);
    }
    return sum;
  };
  algebra::Dense bins(separations.size(), separations.size());
  for (std::size_t i = 0; i < bins.rows; ++i) {
    for (std::size_t j = 0; j <= i; ++j) {
      const Point p = separations[i];
      const Point q = separations[j];
      bins(i, j) = 2 * (twice(0, 0) - twice(p.x, p.y) - twice(q.x, q.y));
      for (const Point sign : {Point{1, 1}, Point{1, -1}, Point{-1, 1}, Point{-1, -1}})
        bins(i, j) += twice(p.x + sign.x * q.x, p.y + sign.y * q.y) / 2;
    }
  }
  return bins;
}

}  // namespace

std::vector<double> pair_variances(const SensorCovariance& sensor, std::span<const double> covariances,
                                   std::span<const double> scales) {
  std::vector<double> sums(sensor.separations().size());
  std::vector<double> counts(sums.size());
  for (const auto [cell, separation] : sensor.pairs()) {
    const auto [first, second] = sensor.correlator().cells()[cell];
    const double a = scales[first % scales.size()];
    const double b = scales[second % scales.size()];
    if (a == 0 || b == 0) continue;
    sums[separation] += a * a * covariances[first] + b * b * covariances[second] - 2 * a * b * covariances[cell];
    ++counts[separation];
  }
  for (std::size_t s = 0; s < sums.size(); ++s) sums[s] = counts[s] > 0 ? sums[s] / counts[s] : NAN;
  return sums;
}

PairFit::PairFit(const Lenslets& lenslets, std::span<const Point> separations, std::span<const double> sample,
                 std::optional<double> constant_share)
    : side_m_(lenslets.side_m),
      diameter_m_(lenslets.side_m * lenslets.across),
      separations_(separations.begin(), separations.end()),
      weights_(algebra::identity(separations.size())) {
  for (int step = 0; step <= outer_scale_steps; ++step)
    models_.push_back(
        model_variances(lenslet_turbulence(outer_scale_at(step) * lenslets.across, lenslets.across), separations));
  for (std::vector<double>& model : models_) {
    for (const double constant = constant_share.value_or(0) * model[0]; double& variance : model) variance += constant;
  }
  algebra::Dense bins = covariance_of_bins(lenslets.across, separations);
  const std::vector<double>& usual = models_[outer_scale_steps / 2];
  const double nearest = bins(0, 0);
  for (std::size_t i = 0; i < bins.rows; ++i)
    bins(i, i) += nearest * (std::isnan(sample[i]) ? 1e12 : std::pow(own_error_share * usual[i] / usual[0], 2));
  if (!algebra::divide_by_positive(weights_, std::move(bins))) throw InputError("the pairs' model is singular");
  // The constant is fitted along with each model, which amounts to projecting it out of the weights.
  for (std::size_t i = 0; i < weights_.rows; ++i)
    to_constant_.push_back(std::accumulate(weights_.row(i).begin(), weights_.row(i).end(), 0.0));
  const double prior = constant_share ? 1 / (nearest * constant_error_share * constant_error_share) : 0;
  const double total = std::accumulate(to_constant_.begin(), to_constant_.end(), prior);
  for (std::size_t i = 0; i < weights_.rows; ++i) {
    for (std::size_t j = 0; j < weights_.rows; ++j) weights_(i, j) -= to_constant_[i] * to_constant_[j] / total;
  }
  for (double& weight : to_constant_) weight /= total;
}

std::vector<double> PairFit::model_at(double step) const {
  const std::size_t below = std::min(static_cast<std::size_t>(step), models_.size() - 2);
  std::vector<double> model(separations_.size());
  for (std::size_t i = 0; i < model.size(); ++i)
    model[i] = std::lerp(models_[below][i], models_[below + 1][i], step - static_cast<double>(below));
  return model;
}

PairFit::Result PairFit::fit(std::span<const double> variances) const {
  const std::size_t count = separations_.size();
  Result best{NAN, NAN, std::vector<double>(count), NAN, NAN};
  double most_explained = 0;
  for (int fine = 0; fine <= outer_scale_steps * finer_steps; ++fine) {
    const double step = static_cast<double>(fine) / finer_steps;
    const std::vector<double> model = model_at(step);
    double overlap = 0;
    double power = 0;
    for (std::size_t i = 0; i < count; ++i) {
      const double weighted = algebra::dot(weights_.row(i), model);
      overlap += std::isnan(variances[i]) ? 0 : weighted * variances[i];
      power += weighted * model[i];
    }
    if (overlap <= 0 || overlap * overlap / power <= most_explained) continue;
    most_explained = overlap * overlap / power;
    best.r0_m = std::pow(overlap / power / slope_variance_unit(side_m_), -0.6);
    best.outer_scale_m = outer_scale_at(step) * diameter_m_;
    for (std::size_t i = 0; i < count; ++i) best.variances[i] = model[i] * overlap / power;
  }
  double constant = 0;
  for (std::size_t i = 0; i < count; ++i)
    constant += std::isnan(variances[i]) ? 0 : to_constant_[i] * (variances[i] - best.variances[i]);
  best.constant_share = constant / best.variances[0];
  double squares = 0;
  double near = 0;
  for (std::size_t i = 0; i < count; ++i) {
    best.variances[i] += constant;
    if (std::isnan(variances[i]) || std::hypot(separations_[i].x, separations_[i].y) > 3) continue;
    squares += std::pow(variances[i] / best.variances[i] - 1, 2);
    ++near;
  }
  best.misfit = std::sqrt(squares / near);
  return best;
}

}  // namespace tau0::analysis
