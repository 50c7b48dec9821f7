// The responses are the model's, scaled by each star's measured gain. A single actuator hardly moves a low-order
// sensor's spot, so sums over its measured columns serve only to check them.
#include "rtc/tools/reconstruction/natural_stars.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>

#include "rtc/base/error.hpp"
#include "rtc/base/ranges.hpp"
#include "rtc/tools/reconstruction/optical_model.hpp"
#include "rtc/tools/reconstruction/tomography.hpp"
#include "rtc/tools/reconstruction/weighted_fit.hpp"

namespace tau0::reconstruction {
namespace {

using algebra::Dense;

/// Of one star's response to as much tilt. A weaker mode would get over ten times the stars' errors.
constexpr double least_mode_response = 0.1;
/// Likewise, without one of the stars. Such a mode is then better left to its likeliest value than driven by their
/// errors.
constexpr double least_kept_response = 0.25;
/// What the lasers' loop leaves in a star's subaperture passes for a tilt of this rms, however bright the star.
constexpr double aliased_path_m = 30e-9;
constexpr double least_star_correlation = 0.9;
constexpr double most_star_gain = 4;

/// Roughly, beside that of tilt. It decides only among the shapes that give the same slopes.
double variance_in_turbulence(LowOrder kind) {
  switch (kind) {
    case LowOrder::tilt: return 1;
    case LowOrder::focus: return 0.1;
    case LowOrder::plate_scale: break;
  }
  return 0.02;
}

/// Slopes × actuators, for these sensors alone.
std::vector<float> model_of(System system, Optics optics, std::span<const std::size_t> sensors) {
  system.sensors = picked(system.sensors, sensors);
  optics.sensors = picked(optics.sensors, sensors);
  for (MirrorOptics& mirror : optics.mirrors) mirror.sensors.clear();
  return model_interaction(system, optics);
}

/// Sums over one star's responses to the modes.
struct StarComparison {
  double measured = 0;
  double modelled = 0;
  double mixed = 0;

  /// Throws InputError unless they agree.
  [[nodiscard]] double gain(const std::string& name, const Optics& optics) const {
    const auto refuse = [&](const std::string& note, const char* hint) {
      throw InputError(
          fmt::format(
              R"(the interaction matrix does not agree with {}: the response of sensor "{}" to the low orders {})",
              optics.path.string(), name, note),
          hint);
    };
    if (const double correlation = mixed / std::sqrt(measured * modelled); !(correlation >= least_star_correlation)) {
      refuse(
          fmt::format("has a correlation of only {:.2f} with the model's", std::isnan(correlation) ? 0 : correlation),
          "check the star's direction_arcsec, the sign and the order of its slopes, and that the measurement "
          "waited for its exposures");
    }
    if (mixed > most_star_gain * modelled || most_star_gain * mixed < modelled)
      refuse(fmt::format("is {:.3g} times the model's", mixed / modelled), "check the sensor's pixel_arcsec");
    return mixed / modelled;
  }
};

}  // namespace

NaturalStars::NaturalStars(const Interaction& measured, const System& system, const Optics& optics,
                           std::vector<std::size_t> stars, std::span<const LowOrder> wanted,
                           std::span<const double> gains)
    : stars_(std::move(stars)),
      modes_(low_order_modes(optics, wanted,
                             mapped(stars_, [&](std::size_t s) { return optics.sensors[s].star.direction_arcsec; }),
                             gains)),
      outputs_(modes_) {
  weigh(measured, system, optics);
  respond(measured, system, optics, gains);
  require_constrained(wanted);
  use_tip_tilt_mirror(measured, system, optics);
}

void NaturalStars::check_model(const System& system, const Optics& optics, std::span<const std::size_t> stars,
                               std::span<const LowOrder> wanted) {
  // The stars come first in this system, and the other sensors' rows are never read.
  std::vector<std::size_t> order(stars.begin(), stars.end());
  std::ranges::copy(all_but(system.sensors.size(), stars, "sensor"), std::back_inserter(order));
  System sorted = system;
  Optics sorted_optics = optics;
  sorted.sensors = picked(system.sensors, order);
  sorted_optics.sensors = picked(optics.sensors, order);
  const std::vector<float> model = model_of(system, optics, stars);
  const std::size_t actuators = system.actuator_count();
  const NaturalStars checked({model.size() / actuators, actuators, model}, sorted, sorted_optics,
                             indices_below(stars.size()), wanted, std::vector(actuators, 1.0));
}

void NaturalStars::weigh(const Interaction& measured, const System& system, const Optics& optics) {
  for (const std::size_t star : stars_) {
    const SensorModel model(system.sensors[star], optics.sensors[star], optics);
    const auto subapertures = static_cast<double>(system.sensors[star].subapertures.size());
    // Of a tilt with an rms of 1 m over the pupil.
    const double tilt_px = 4 / (optics.telescope.diameter_m * optics.sensors[star].pixel_arcsec * radians_per_arcsec);
    for (std::size_t i = 0; i < model.slope_count(); ++i) {
      const std::size_t slope = slopes_.emplace_back(system.first_slope(star) + i);
      const bool is_used = std::ranges::any_of(measured.values.subspan(slope * measured.actuators, measured.actuators),
                                               [](float value) { return value != 0; });
      owners_.push_back(star);
      const SlopeCovariance noise = model.noise(i % (model.slope_count() / 2));
      noises_px2_.push_back(2 * i < model.slope_count() ? noise.xx : noise.yy);
      weights_.push_back(is_used ? 1 / (noises_px2_.back() + subapertures * std::pow(aliased_path_m * tilt_px, 2)) : 0);
      scales_.push_back(is_used ? 1 / (tilt_px * std::sqrt(subapertures)) : 0);
    }
  }
}

void NaturalStars::respond(const Interaction& measured, const System& system, const Optics& optics,
                           std::span<const double> gains) {
  const std::vector<float> model = model_of(system, optics, stars_);
  responses_ = Dense(modes_.commands.rows, slopes_.size());
  std::vector<StarComparison> sums(system.sensors.size());
  for (std::size_t i = 0; i < slopes_.size(); ++i) {
    for (std::size_t mode = 0; weights_[i] > 0 && mode < responses_.rows; ++mode) {
      double found = 0;
      double expected = 0;
      for (std::size_t a = 0; a < measured.actuators; ++a) {
        const double part = modes_.commands(mode, a) * gains[a] * model[i * measured.actuators + a];
        responses_(mode, i) += part;
        found += modes_.commands(mode, a) * measured.at(slopes_[i], a);
        if (measured.at(slopes_[i], a) != 0) expected += part;  // A column too weak to measure is zero.
      }
      StarComparison& sum = sums[owners_[i]];
      sum = {sum.measured + found * found, sum.modelled + expected * expected, sum.mixed + found * expected};
    }
  }
  for (std::size_t i = 0; i < slopes_.size(); ++i) {
    if (weights_[i] == 0) continue;
    const double gain = sums[owners_[i]].gain(system.sensors[owners_[i]].name, optics);
    for (std::size_t mode = 0; mode < responses_.rows; ++mode) responses_(mode, i) *= gain;
    scales_[i] /= gain;
    noises_px2_[i] *= gain * gain;
    weights_[i] /= gain * gain;
  }
}

Dense NaturalStars::seen(std::size_t count, std::optional<std::size_t> lost) const {
  if (count == 0) return {};
  Dense scaled(slopes_.size(), count);
  for (std::size_t i = 0; i < scaled.rows; ++i) {
    for (std::size_t mode = 0; owners_[i] != lost && mode < count; ++mode)
      scaled(i, mode) = scales_[i] * responses_(mode, i);
  }
  const double least = lost ? least_kept_response : least_mode_response;
  auto [squares, combinations] = algebra::eigensystem(gram(scaled));
  combinations.resize_rows(static_cast<std::size_t>(
      std::ranges::count_if(squares, [least](double square) { return square > least * least; })));
  return combinations;
}

std::size_t NaturalStars::unseen_count(LowOrder kind, std::optional<std::size_t> lost) const {
  const auto [first, end] = std::ranges::equal_range(modes_.kinds, kind);
  const auto unseen_among = [&](auto last) {
    const auto count = static_cast<std::size_t>(last - modes_.kinds.begin());
    return count - seen(count, lost).rows;
  };
  return unseen_among(end) - unseen_among(first);
}

void NaturalStars::require_constrained(std::span<const LowOrder> wanted) const {
  for (const LowOrder kind : wanted) {
    const std::array<std::ptrdiff_t, 3> counts{2, 1, 3};
    const auto index = static_cast<std::size_t>(kind);
    const auto missing =
        counts.at(index) - std::ranges::count(modes_.kinds, kind) + static_cast<std::ptrdiff_t>(unseen_count(kind, {}));
    if (missing == 0) continue;
    std::vector<LowOrder> others(wanted.begin(), wanted.end());
    std::erase(others, kind);
    const std::string fewer = fmt::format("give --low-orders {}", fmt::join(mapped(others, low_order_name), ","));
    switch (kind) {
      case LowOrder::tilt:
        throw InputError("the natural stars cannot constrain tip and tilt",
                         "check that their slopes are not masked, and that the lowest DM is in their beams");
      case LowOrder::focus:
        throw InputError("the natural stars cannot constrain focus: none has several subapertures",
                         fmt::format(R"(use a sensor of 2×2; or set "sees_focus": true for the lasers; or {})", fewer));
      case LowOrder::plate_scale:
        throw InputError(
            fmt::format(
                "the natural stars cannot constrain {} of the 3 plate-scale modes: {}", missing,
                stars_.size() < 3
                    ? fmt::format("there {}", stars_.size() == 1 ? "is only one" : "are only two")
                    : "they are too close together or nearly on a line, or the DMs' altitudes differ too little"),
            fmt::format("use three stars that span the field; or {}, and accept tilt anisoplanatism", fewer));
    }
  }
}

void NaturalStars::use_tip_tilt_mirror(const Interaction& measured, const System& system, const Optics& optics) {
  for (std::size_t m = 0; m < system.mirrors.size(); ++m) {
    if (optics.mirrors[m].kind != MirrorKind::tip_tilt || system.mirrors[m].offloaded_mirror) continue;
    // Its measured response gives its unit and its rotation.
    const std::size_t first = system.first_actuator(m);
    Dense own(2, slopes_.size());
    for (std::size_t at = 0; at < own.values.size(); ++at)
      own.values[at] = measured.at(slopes_[at % own.columns], first + at / own.columns);
    const std::optional<Dense> fit = weighted_fit(own, weights_);
    if (!fit) continue;  // It is dead, or left out.
    Dense tilts = responses_;
    tilts.resize_rows(2);
    const Dense commands = product(tilts, transposed(*fit));
    const Dense coefficients = weighted_fit(commands, std::array{1.0, 1.0}).value_or(Dense(2, 2));
    for (std::size_t mode = 0; mode < 2; ++mode) {
      std::ranges::fill(outputs_.commands.row(mode), 0);
      std::ranges::fill(outputs_.coefficients.row(mode), 0);
      std::ranges::copy(commands.row(mode), &outputs_.commands(mode, first));
      std::ranges::copy(coefficients.row(mode), &outputs_.coefficients(mode, first));
    }
    return;
  }
}

Dense NaturalStars::estimator(std::optional<std::size_t> lost) const {
  Dense likeliest = seen(responses_.rows, lost);
  if (likeliest.rows == 0) return {responses_.rows, responses_.columns};
  for (std::size_t at = 0; at < likeliest.values.size(); ++at)
    likeliest.values[at] *= variance_in_turbulence(modes_.kinds[at % likeliest.columns]);
  std::vector<double> weights = weights_;
  for (std::size_t i = 0; i < weights.size(); ++i) weights[i] *= owners_[i] == lost ? 0 : 1;
  const std::optional<Dense> fit = weighted_fit(product(likeliest, responses_), weights);
  if (!fit) throw InputError("the natural stars' noises are too unequal for a fit", "check their photons");
  return product(transposed(likeliest), *fit);
}

double NaturalStars::noise_m(const Dense& estimator) const {
  double variance = 0;
  for (std::size_t at = 0; at < estimator.values.size(); ++at)
    variance += std::pow(estimator.values[at], 2) * noises_px2_[at % estimator.columns];
  return std::sqrt(variance);
}

std::string NaturalStars::unseen_without(std::size_t lost) const {
  std::vector<std::string> parts;
  if (unseen_count(LowOrder::tilt, lost) > 0) parts.emplace_back("tip, tilt");
  if (unseen_count(LowOrder::focus, lost) > 0) parts.emplace_back("focus");
  if (const std::size_t count = unseen_count(LowOrder::plate_scale, lost); count > 0)
    parts.push_back(fmt::format("{} plate-scale mode{}", count, count == 1 ? "" : "s"));
  return fmt::format("{}", fmt::join(parts, " and "));
}

}  // namespace tau0::reconstruction
