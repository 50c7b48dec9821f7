#include "rtc/tools/reconstruction/noise_model.hpp"

#include <cmath>
#include <random>

#include "rtc/base/ranges.hpp"
#include "rtc/base/statistics.hpp"

namespace tau0::reconstruction {
namespace {

constexpr std::size_t most_patterns = 16;

/// Calls `visit(column, slope, sigmas)` for the far entries that do not stand out by themselves.
void for_each_far(const NoiseModel& model, FarEntries far, auto visit) {
  for (std::size_t c = 0; c < model.columns(); ++c) {
    for (std::size_t s = 0; s < model.slopes(); ++s) {
      if (far.rings[model.index(c, s)] > far.radius && !model.stands_out(c, s)) visit(c, s, model.sigmas(c, s));
    }
  }
}

/// A matrix of rank 1, in standard deviations of the noise.
struct Pattern {
  std::vector<double> of_columns;
  std::vector<double> of_slopes;

  std::vector<Regression> fit_slopes(const NoiseModel& model, FarEntries far) {
    std::vector<Regression> fits(model.slopes());
    for_each_far(model, far, [&](std::size_t c, std::size_t s, float value) { fits[s].add(value, of_columns[c]); });
    of_slopes = mapped(fits, &Regression::factor);
    return fits;
  }
  std::vector<Regression> fit_columns(const NoiseModel& model, FarEntries far) {
    std::vector<Regression> fits(model.columns());
    for_each_far(model, far, [&](std::size_t c, std::size_t s, float value) { fits[c].add(value, of_slopes[s]); });
    of_columns = mapped(fits, &Regression::factor);
    return fits;
  }
};

/// The first singular mode, by alternating least squares, if it is stronger than noise would make it.
std::optional<Pattern> strongest_pattern(const NoiseModel& model, FarEntries far) {
  constexpr int most_rounds = 12;
  const double least_power = 1.2 * std::pow(std::sqrt(model.slopes()) + std::sqrt(model.columns()), 2);
  std::minstd_rand random(1 + model.patterns());
  Pattern pattern{std::vector<double>(model.columns())};
  for (double& value : pattern.of_columns) value = random() > std::minstd_rand::max() / 2 ? 1 : -1;
  double power = 0;
  for (int round = 0; round < most_rounds; ++round) {
    pattern.fit_slopes(model, far);
    const double before = std::exchange(power, power_of(pattern.fit_columns(model, far)));
    if (power > least_power && power < 1.001 * before) break;
  }
  return power > least_power ? std::optional(pattern) : std::nullopt;
}

/// The mean column, which shows at a lower level than a pattern of unknown weights, if it stands out.
std::optional<Pattern> mean_pattern(const NoiseModel& model, FarEntries far) {
  Pattern pattern{std::vector<double>(model.columns(), 1)};
  const std::vector<Regression> means = pattern.fit_slopes(model, far);
  if (are_noise(means, 1) && is_white(mapped(means, &Regression::sigmas), slope_correlation)) return std::nullopt;
  return pattern;
}

}  // namespace

NoiseModel::NoiseModel(const Interaction& interaction, const InteractionStats& stats)
    : residual_(stats.slopes.size() * stats.live.size()),
      slope_noise_(stats.slopes.size()),
      column_noise_(stats.live.size()),
      rounding_(static_cast<float>(1e-7 * median(stats.responses))) {
  std::vector<float> sizes(columns());
  for (std::size_t s = 0; s < slopes(); ++s) {
    for (std::size_t c = 0; c < columns(); ++c) {
      residual_[index(c, s)] = interaction.at(stats.slopes[s], stats.live[c]);
      sizes[c] = std::abs(residual(c, s));
    }
    slope_noise_[s] = std::max(median(sizes), rounding_);
  }
  sizes.resize(slopes());
  std::vector<float> own(columns());
  for (std::size_t c = 0; c < columns(); ++c) {
    for (std::size_t s = 0; s < slopes(); ++s) sizes[s] = std::abs(residual(c, s)) / slope_noise_[s];
    own[c] = static_cast<float>(median(sizes) / normal_quartile);
  }
  set_column_noise(own);
}

// By its own estimate, a column's broad signal would pass for noise. So it gets no more than the columns around it,
// which are mostly of the same mirror.
void NoiseModel::set_column_noise(std::span<const float> own) {
  constexpr std::size_t reach = 8;
  constexpr float least = 1e-6F;
  const auto allowance = static_cast<float>(1 + 2 / std::sqrt(slopes()));
  for (std::size_t c = 0; c < columns(); ++c) {
    const std::size_t first = c - std::min(c, reach);
    const auto around = own.subspan(first, std::min(c + reach + 1, columns()) - first);
    column_noise_[c] = std::max(least, std::min(median(std::vector(around.begin(), around.end())), allowance * own[c]));
  }
}

void NoiseModel::fit_noise(FarEntries far) {
  const auto rms = [](const Regression& squares) {
    return squares.power > 0 ? static_cast<float>(std::sqrt(squares.factor())) : 1;
  };
  std::vector<Regression> squares(slopes());
  for_each_far(*this, far, [&](std::size_t, std::size_t s, float value) { squares[s].add(value * value, 1); });
  for (std::size_t s = 0; s < slopes(); ++s) slope_noise_[s] = std::max(slope_noise_[s] * rms(squares[s]), rounding_);
  squares.assign(columns(), {});
  for_each_far(*this, far, [&](std::size_t c, std::size_t, float value) { squares[c].add(value * value, 1); });
  set_column_noise(mapped(indices_below(columns()), [&](std::size_t c) { return column_noise_[c] * rms(squares[c]); }));
}

bool NoiseModel::subtract_pattern(FarEntries far) {
  std::optional<Pattern> pattern = strongest_pattern(*this, far);
  if (!pattern) pattern = mean_pattern(*this, far);
  if (!pattern) return false;
  for (std::size_t c = 0; c < columns(); ++c) {
    for (std::size_t s = 0; s < slopes(); ++s)
      residual_[index(c, s)] -= static_cast<float>(pattern->of_columns[c] * pattern->of_slopes[s] * noise(c, s));
  }
  return true;
}

bool NoiseModel::fit(FarEntries far) {
  for (; patterns_ <= most_patterns; ++patterns_) {
    fit_noise(far);
    fit_noise(far);  // The slopes' noise and the columns' depend on each other.
    if (!subtract_pattern(far)) return true;
  }
  return false;
}

}  // namespace tau0::reconstruction
