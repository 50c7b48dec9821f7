// Each column keeps the rings around its actuator up to some radius. That grows until the rest passes for noise: in the
// column alone, and in all columns together.
#include "rtc/tools/reconstruction/denoising.hpp"

#include <cmath>

#include "rtc/base/error.hpp"
#include "rtc/base/ranges.hpp"
#include "rtc/base/statistics.hpp"
#include "rtc/tools/reconstruction/influence_rings.hpp"

namespace tau0::reconstruction {
namespace {

constexpr int largest_radius = 30;

constexpr int wider(int radius) {
  return radius + 1 + radius / 3;
}

/// The damped inverse of the entries that stand out. The trace of its product with other entries is what they add to
/// the modes' loop gains, so it is the matched filter for signal that would matter.
Entries<float> gain_weights(const NoiseModel& model) {
  std::vector<std::vector<std::pair<std::size_t, double>>> rows(model.slopes());
  for (std::size_t c = 0; c < model.columns(); ++c) {
    for (std::size_t s = 0; s < model.slopes(); ++s) {
      if (model.stands_out(c, s)) rows[s].emplace_back(c, model.sigmas(c, s));
    }
  }
  algebra::Dense gram(model.columns(), model.columns());
  for (const auto& row : rows) {
    for (const auto& [c, value] : row) {
      for (const auto& [other, factor] : row) gram(c, other) += value * factor;
    }
  }
  // Weaker modes are unseen, or spoilt by the entries that are left out.
  const std::vector<double> powers = mapped(indices_below(gram.rows), [&](std::size_t c) { return gram(c, c); });
  const double damping = std::max({400.0, 1e-3 * median(powers), 1e-10 * std::ranges::max(powers)});
  for (std::size_t c = 0; c < gram.rows; ++c) gram(c, c) += damping;
  algebra::Dense inverse = algebra::identity(gram.rows);
  if (!algebra::divide_by_positive(inverse, std::move(gram)))
    throw Error("a damped Gram matrix is not positive definite");

  Entries<float> weights(model.columns() * model.slopes());
  for (std::size_t c = 0; c < model.columns(); ++c) {
    for (std::size_t s = 0; s < model.slopes(); ++s) {
      double sum = 0;
      for (const auto& [other, value] : rows[s]) sum += inverse(c, other) * value;
      weights[model.index(c, s)] = static_cast<float>(sum);
    }
  }
  return weights;
}

/// Sums over entries that might be removed, in standard deviations of their noise.
struct Evidence {
  double count = 0;
  double size = 0;
  double power = 0;
  double rim_count = 0;  ///< Of the nearest ring.
  double rim_power = 0;
  Regression gain;

  void add(double sigmas, double gain_weight, bool is_on_rim) {
    count += 1;
    size += std::abs(sigmas);
    power += sigmas * sigmas;
    rim_count += is_on_rim ? 1 : 0;
    rim_power += is_on_rim ? sigmas * sigmas : 0;
    gain.add(sigmas, gain_weight);
  }
  [[nodiscard]] bool is_noise() const {
    const bool is_even = is_chi_squared(rim_power * count / power, rim_count);
    const bool leaves_gain = std::abs(gain.sigmas()) < significant_sigmas;
    // A normal distribution has 0.8. Sparse signal, and the tails of a matrix without noise, have far less.
    const bool is_normal = size > 0.7 * std::sqrt(power * count);
    return is_even && leaves_gain && is_normal;
  }
};

/// A coarse test, so that the edge of the influence is not fitted as noise or as patterns.
bool has_signal_on_rim(const NoiseModel& model, const Entries<std::uint8_t>& rings, int radius) {
  Evidence far;
  for (std::size_t c = 0; c < model.columns(); ++c) {
    for (std::size_t s = 0; s < model.slopes(); ++s) {
      if (const int ring = rings[model.index(c, s)]; ring > radius)
        far.add(std::min(std::abs(model.sigmas(c, s)), significant_sigmas), 0, ring == radius + 1);
    }
  }
  return far.rim_power * far.count > 1.2 * far.power * far.rim_count;
}

/// The entries to keep, given the least radius.
class Windows {
 public:
  Windows(const NoiseModel& model, const Entries<std::uint8_t>& rings, const Entries<float>& gain_weights, int least)
      : model_(model), rings_(rings), gain_weights_(gain_weights), is_whole_(model.slopes()) {
    radii_.assign(model.columns(), least);
    for (std::size_t s = 0; s < model.slopes(); ++s) is_whole_[s] = !is_slope_noise(s);
    for (std::size_t c = 0; c < model.columns(); ++c) {
      while (radii_[c] < outermost_ring && !is_column_noise(c)) widen(c);
    }
  }

  [[nodiscard]] bool removes(std::size_t column, std::size_t slope) const {
    return rings_[model_.index(column, slope)] > radii_[column] && !is_whole_[slope] &&
           !model_.stands_out(column, slope);
  }

  /// Signal that is too weak for the tests of any one column still adds up over all of them.
  [[nodiscard]] bool is_jointly_noise() const {
    Evidence all;
    std::vector<Regression> stack(2 * model_.slopes());  // The mean of the columns, aligned on their actuators.
    for (std::size_t c = 0; c < model_.columns(); ++c) {
      const std::size_t shift = model_.slopes() - first_of_core(c);
      for (std::size_t s = 0; s < model_.slopes(); ++s) stack[shift + s].add_unless_zero(add(all, c, s));
    }
    return all.is_noise() && are_noise(stack, 1);
  }

  /// A column that would keep most of its slopes keeps all.
  void widen(std::size_t column) {
    radii_[column] = wider(radii_[column]);
    std::size_t removed = 0;
    for (std::size_t s = 0; s < model_.slopes(); ++s) removed += removes(column, s) ? 1 : 0;
    if (radii_[column] > largest_radius || 2 * removed < model_.slopes()) radii_[column] = outermost_ring;
  }

 private:
  [[nodiscard]] std::size_t first_of_core(std::size_t column) const {
    for (std::size_t s = 0; s < model_.slopes(); ++s) {
      if (rings_[model_.index(column, s)] == 0 && model_.stands_out(column, s)) return s;
    }
    return 0;
  }

  /// Returns the entry, or 0 if it stays.
  float add(Evidence& evidence, std::size_t column, std::size_t slope) const {
    if (!removes(column, slope)) return 0;
    const std::size_t index = model_.index(column, slope);
    evidence.add(model_.sigmas(column, slope), gain_weights_[index], rings_[index] == radii_[column] + 1);
    return model_.sigmas(column, slope);
  }

  [[nodiscard]] bool is_column_noise(std::size_t column) const {
    Evidence sums;
    const auto values = mapped(indices_below(model_.slopes()), [&](std::size_t s) { return add(sums, column, s); });
    return is_chi_squared(sums.power, sums.count) && sums.is_noise() && is_white(values, slope_correlation);
  }

  /// A sensor of low order responds to many actuators.
  [[nodiscard]] bool is_slope_noise(std::size_t slope) const {
    Evidence sums;
    const auto values = mapped(indices_below(model_.columns()), [&](std::size_t c) { return add(sums, c, slope); });
    return sums.is_noise() && is_white(values, 0);
  }

  const NoiseModel& model_;
  const Entries<std::uint8_t>& rings_;
  const Entries<float>& gain_weights_;
  std::vector<int> radii_;
  std::vector<bool> is_whole_;
};

Denoised remove_noise(const Interaction& interaction, const InteractionStats& stats, const NoiseModel& model,
                      const Windows& windows) {
  Denoised result{.values{interaction.values.begin(), interaction.values.end()}, .patterns = model.patterns()};
  std::vector<double> of_slopes(model.slopes());  // The variance of the noise that stays.
  std::vector<double> of_columns(model.columns());
  std::vector<bool> is_changed(model.slopes());
  double count = 0;
  double power = 0;
  for (std::size_t c = 0; c < model.columns(); ++c) {
    const double count_before = count;
    for (std::size_t s = 0; s < model.slopes(); ++s) {
      const bool is_removed = windows.removes(c, s);
      const double variance = std::pow(model.noise(c, s), 2);
      // A pattern brings the noise of a whole column with it.
      if (!is_removed || model.patterns() > 0) of_columns[c] += variance;
      if (!is_removed) {
        of_slopes[s] += variance;
        continue;
      }
      result.values[stats.slopes[s] * interaction.actuators + stats.live[c]] -= model.residual(c, s);
      is_changed[s] = true;
      count += 1;
      power += std::pow(model.residual(c, s), 2);
    }
    if (count == count_before) result.whole_actuators.push_back(stats.live[c]);
  }
  for (std::size_t s = 0; s < model.slopes(); ++s) {
    if (!is_changed[s]) result.whole_slopes.push_back(stats.slopes[s]);
  }
  result.share = count / static_cast<double>(model.columns() * model.slopes());
  result.rms = std::sqrt(power / std::max(count, 1.0));
  // Bandeira and van Handel's bound on the norm of a matrix of independent entries.
  result.noise_floor = std::sqrt(std::ranges::max(of_slopes)) + std::sqrt(std::ranges::max(of_columns));
  return result;
}

}  // namespace

std::optional<Denoised> denoise(const Interaction& interaction, const InteractionStats& stats,
                                std::optional<double> stated_noise) {
  constexpr double least_share = 0.5;  // With less, too few entries tell what the noise is.
  constexpr double most_excess = 1.25;
  const double rounding = 1e-6 * median(stats.responses);
  if (!stats.is_sparse || stats.noise < rounding) return std::nullopt;
  NoiseModel model(interaction, stats);
  const Entries<std::uint8_t> rings = influence_rings(model);
  Entries<float> weights;
  for (int radius = 1; radius < largest_radius; radius = wider(radius)) {
    const auto far = std::ranges::count_if(rings, [&](std::uint8_t ring) { return ring > radius; });
    if (static_cast<double>(far) < least_share * static_cast<double>(rings.size())) break;
    if (has_signal_on_rim(model, rings, radius)) continue;
    if (!model.fit({rings, radius})) break;
    if (weights.empty()) weights = gain_weights(model);
    Windows windows(model, rings, weights, radius);
    if (!windows.is_jointly_noise()) continue;
    // Signal fades gradually, so some lies just beyond the last that shows.
    for (std::size_t c = 0; c < model.columns(); ++c) windows.widen(c);
    Denoised result = remove_noise(interaction, stats, model, windows);
    if (result.share < least_share || result.rms < rounding) break;
    if (result.rms > most_excess * stated_noise.value_or(result.rms)) break;
    result.noise_floor *= std::max(1.0, stated_noise.value_or(0) / result.rms);
    return result;
  }
  return std::nullopt;
}

}  // namespace tau0::reconstruction
