// Truncates an SVD: decides how many singular values a reconstructor may use, and refuses a matrix with too few.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "rtc/base/error.hpp"
#include "rtc/base/statistics.hpp"
#include "rtc/tools/reconstruction/drawing.hpp"
#include "rtc/tools/reconstruction/inversion.hpp"

namespace tau0::reconstruction {
namespace {

std::size_t count_above(std::span<const double> values, double least) {
  return static_cast<std::size_t>(std::ranges::count_if(values, [&](double value) { return value >= least; }));
}

/// Noise puts a floor under the singular values, so the smallest bounds an estimate of it.
double bounded_noise(std::span<const double> values, const InteractionStats& stats, const Settings& settings) {
  const double gap = std::abs(std::sqrt(stats.slopes.size()) - std::sqrt(stats.live.size()));
  return settings.metadata.noise || gap < 1 ? stats.noise : std::min(stats.noise, values.back() / gap);
}

/// A small mirror's columns may be noisier than the rest. Their noise cannot be told from their signal, so they stay
/// whole or become patterns, and only a stated noise bounds it.
bool knows_remaining_noise(const Denoised& denoised, const Settings& settings) {
  return settings.metadata.noise || (denoised.whole_actuators.empty() && denoised.patterns == 0);
}

/// Refuses or warns if the default truncation leaves few modes.
void check_remainder(Reconstructor& result, const InteractionStats& stats, bool is_noise_the_limit) {
  const std::size_t possible = result.singular_values.size();
  if (2 * result.kept >= possible) return;
  std::string cause = fmt::format(
      "the interaction matrix is ill-conditioned: only {} of its {} modes are within a "
      "factor of {} of the strongest",
      result.kept, possible, default_condition);
  std::string hint = "if that is as it should be, choose with --keep, --condition or --tikhonov";
  const auto strongest = std::ranges::max_element(stats.responses);
  if (is_noise_the_limit) {
    cause = fmt::format("the interaction matrix is mostly noise: only {} of its {} modes stand out of {:.3g} an entry",
                        result.kept, possible, result.noise);
    hint = "measure it again with a larger amplitude or more frames";
  } else if (const double excess = *strongest / median(stats.responses); excess > 10) {
    cause += fmt::format("; column {} responds {:.3g} times as much as the median",
                         stats.live[static_cast<std::size_t>(strongest - stats.responses.begin())], excess);
    hint = "give all mirrors like units, or leave that actuator out with --ignore; " + hint;
  }
  if (is_noise_the_limit || 4 * result.kept < possible) throw InputError(cause, hint);
  result.warnings.push_back(cause);
}

std::size_t chosen_count(std::span<const double> values, std::size_t wanted) {
  if (wanted > values.size()) {
    throw InputError(fmt::format("{} modes are too many: the live actuators and slopes have {}", wanted, values.size()),
                     "keep fewer");
  }
  const std::size_t usable = count_above(values, values[0] / most_condition);
  if (wanted <= usable) return wanted;
  throw InputError(fmt::format("the interaction matrix is too ill-conditioned for {} modes: the last has {:.2g} of the "
                               "strongest's response, and the reconstructor would be huge",
                               wanted, values[wanted - 1] / values[0]),
                   fmt::format("keep at most {}; {} are within a condition of {}", usable,
                               count_above(values, values[0] / default_condition), default_condition));
}

}  // namespace

void truncate(Reconstructor& result, const InteractionStats& stats, const Settings& settings) {
  const std::span<const double> values = result.singular_values;
  if (!(values[0] > 0)) throw InputError("the sensor sees none of these modes", "check the modes and the matrix");
  result.noise = result.denoised ? stats.noise : bounded_noise(values, stats, settings);
  // The largest singular value that noise alone would have.
  double noise_floor = result.noise * (std::sqrt(stats.slopes.size()) + std::sqrt(values.size()));
  if (result.denoised && knows_remaining_noise(*result.denoised, settings))
    noise_floor = std::min(noise_floor, result.denoised->noise_floor);
  const std::size_t above_noise = count_above(values, noise_floor);

  const bool is_counted = settings.keep && settings.basis == Basis::none;
  const bool is_chosen = is_counted || settings.condition || settings.tikhonov;
  result.kept =
      count_above(values, values[0] / settings.condition.value_or(is_chosen ? most_condition : default_condition));
  if (is_counted) result.kept = std::min(result.kept, chosen_count(values, *settings.keep));
  const bool is_noise_the_limit = !is_chosen && above_noise < result.kept;
  if (is_noise_the_limit) result.kept = above_noise;
  if (settings.picture != nullptr) draw_singular_values(*settings.picture, result, noise_floor);
  if (!is_chosen) {
    check_remainder(result, stats, is_noise_the_limit);
  } else if (!settings.tikhonov && result.kept > above_noise) {
    result.warnings.push_back(
        fmt::format("{} of the modes kept are no stronger than the matrix's noise", result.kept - above_noise));
  } else if (const double condition = values[0] / values[result.kept - 1]; !settings.tikhonov && condition > 1000) {
    result.warnings.push_back(fmt::format(
        "the modes kept are ill-conditioned: the weakest amplifies noise {:.0f} times as much as the strongest",
        condition));
  }
  result.method = settings.tikhonov ? fmt::format("Tikhonov damping of {}", *settings.tikhonov) : "truncated SVD";
}

}  // namespace tau0::reconstruction
