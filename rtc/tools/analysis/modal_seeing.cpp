#include "rtc/tools/analysis/modal_seeing.hpp"

#include <fmt/format.h>

#include "rtc/base/statistics.hpp"
#include "rtc/model/output_laws.hpp"
#include "rtc/tools/analysis/estimators.hpp"
#include "rtc/tools/analysis/model_check.hpp"
#include "rtc/tools/reconstruction/optical_model.hpp"
#include "rtc/tools/reconstruction/turbulence.hpp"

namespace tau0::analysis {
namespace {

constexpr std::size_t least_fitted_modes = 12;
constexpr std::size_t most_fitted_modes = 100;
constexpr std::size_t last_fitted_mode = 600;
constexpr std::size_t points_per_part = 256;
constexpr double most_steady_share = 0.3;  // The square of a mode's mean, over its variance.
constexpr double most_mode_scatter = 0.7;
constexpr double assumed_outer_scale_m = 25;
constexpr double short_outer_scale_m = 10;
constexpr double modal_r0_error = 0.05;
/// What a pyramid's optical gain is taken to be when it is not known: usually, and at the least.
constexpr double usual_optical_gain = 0.5;
constexpr double lowest_optical_gain = 0.25;
/// Below this gain, simulated loops hold steps of a whole wave, which the sensor does not see. They count as
/// turbulence.
constexpr double wrapping_gain = 0.33;
constexpr double wrapping_error = 0.15;

/// Closed ones from the middle of the order. The first have vibrations and the outer scale, and the last lag and alias.
std::vector<std::size_t> fitted_modes(const Loop& loop, const Modes& modes) {
  const std::vector<OutputLaw> laws = output_laws(loop.system, *loop.parameters);
  std::vector<std::size_t> closed = indices_below(modes.count());
  std::erase_if(closed, [&](std::size_t mode) {
    return modes.relative_gains[mode] == 0 || (loop.system.modes > 0 && laws[mode].gain == 0);
  });
  const std::size_t end = std::min(2 * closed.size() / 3, last_fitted_mode);
  const std::size_t first = std::max<std::size_t>(end / 4, 5);
  if (end < first + least_fitted_modes)
    throw InputError(fmt::format("only {} modes are closed, which are too few", closed.size()));
  const std::size_t count = std::min(end - first, most_fitted_modes);
  return mapped(indices_below(count), [&](std::size_t i) { return closed[first + i * (end - first) / count]; });
}

/// Fitted modes × points: what takes a wavefront to their coefficients. The shapes would not do for that, since the
/// least overlap with a low order lets in much of its far greater variance.
algebra::Dense fitting_weights(const Modes& modes, std::span<const std::size_t> fitted, std::span<const Xy> points_m,
                               const Optics& optics) {
  algebra::Dense shapes = modes.shapes;
  shapes.resize_rows(std::min(shapes.rows, 3 * fitted.back() / 2));
  algebra::Dense paths(0, shapes.rows);
  for (std::size_t first = 0; first < points_m.size(); first += points_per_part) {
    const InfluenceFunctions own =
        influence_functions(points_m.subspan(first, std::min(points_per_part, points_m.size() - first)), optics);
    paths.append_rows(product(own.nm, transposed(select_columns(shapes, own.actuators))));
  }
  const auto count = static_cast<double>(paths.rows);
  for (std::size_t mode = 0; mode < paths.columns; ++mode) {
    double piston = 0;
    for (std::size_t point = 0; point < paths.rows; ++point) piston += paths(point, mode) / count;
    for (std::size_t point = 0; point < paths.rows; ++point) paths(point, mode) -= piston;
  }
  algebra::Dense squares = gram(paths);
  for (std::size_t mode = 0; mode < squares.rows; ++mode) squares(mode, mode) += 1e-6 * count;
  if (!algebra::divide_by_positive(paths, std::move(squares))) throw InputError("the modes cannot be told apart");
  return transpose(select_columns(paths, fitted));
}

/// Of those modes, in nm², for an r0 of 1 m.
std::vector<double> turbulent_variances(const Modes& modes, std::span<const std::size_t> fitted, const Optics& optics) {
  const auto across = std::max(48.0, 4 * std::sqrt(static_cast<double>(fitted.back())));
  const std::vector<Xy> points_m =
      reconstruction::PupilSamples(optics.telescope, static_cast<std::size_t>(across)).points_m;
  const algebra::Dense weights = fitting_weights(modes, fitted, points_m, optics);
  constexpr std::size_t steps = 2000;
  const reconstruction::VonKarman model(assumed_outer_scale_m, 1, 1e9 * r0_wavelength_m,
                                        steps / optics.telescope.diameter_m, steps + 2);
  std::vector<double> variances(fitted.size());
  for (std::size_t first = 0; first < points_m.size(); first += points_per_part) {
    algebra::Dense structure(std::min(points_per_part, points_m.size() - first), points_m.size());
    for (std::size_t i = 0; i < structure.rows; ++i) {
      for (std::size_t j = 0; j < structure.columns; ++j)
        structure(i, j) = model.structure(points_m[first + i].x - points_m[j].x, points_m[first + i].y - points_m[j].y);
    }
    const algebra::Dense part = product(weights, transposed(structure));
    for (std::size_t mode = 0; mode < variances.size(); ++mode)
      variances[mode] -= algebra::dot(part.row(mode), weights.row(mode).subspan(first, structure.rows)) / 2;
  }
  return variances;
}

/// r0^(−5/3), and its relative scatter from mode to mode. A vibration in a few of them is left out.
struct Strength {
  double mean = 0;
  double scatter = 0;

  Strength(const ModalSpectra& spectra, std::span<const std::size_t> fitted, std::span<const double> model) {
    std::vector<double> ratios;
    ratios.reserve(fitted.size());
    for (const std::size_t mode : fitted)
      ratios.push_back((spectra.variances[mode] - spectra.noise[mode]) / model[ratios.size()]);
    std::erase_if(ratios, [most = 4 * std::abs(median(ratios))](double ratio) { return ratio > most; });
    const auto count = static_cast<double>(ratios.size());
    mean = std::reduce(ratios.begin(), ratios.end()) / count;
    scatter = std::sqrt(std::max(algebra::dot(ratios, ratios) / count / (mean * mean) - 1, 0.0));
  }

  [[nodiscard]] double r0_m() const { return std::pow(mean, -0.6); }
};

void require_turbulent_modes(const ModalSpectra& spectra, std::span<const std::size_t> fitted) {
  const double signal =
      median(mapped(fitted, [&](std::size_t mode) { return spectra.variances[mode] - 2 * spectra.noise[mode]; }));
  if (!(signal > 0))
    throw InputError("the modes show no turbulence above their noise", "the light may be a lamp's or too faint");
  const auto steady_share = [&](std::size_t mode) {
    return std::pow(spectra.means[mode], 2) / spectra.variances[mode];
  };
  if (median(mapped(fitted, steady_share)) > most_steady_share) {
    throw InputError("the modes have hardly changed: the wind is too slow for this run, or the mirror far from flat",
                     "take a longer run, or put the flat into the mirror's offset");
  }
}

}  // namespace

void report_modal_seeing(const Loop& loop, const ModalAccumulator& accumulator, const ModalSpectra& spectra,
                         const ModalLaw* unknown_gain_law, Results& results) {
  const Optics& optics = optics_on_one_star(loop);
  const Modes& modes = accumulator.modes();
  const std::vector<std::size_t> fitted = fitted_modes(loop, modes);
  require_turbulent_modes(spectra, fitted);
  const std::vector<double> model = turbulent_variances(modes, fitted, optics);
  const auto with_gain = [&](double gain) {
    if (unknown_gain_law == nullptr) return Strength(spectra, fitted, model);
    ModalSpectra corrected = spectra;
    ModalLaw law = *unknown_gain_law;
    apply_optical_gain(corrected, law, gain);
    return Strength(corrected, fitted, model);
  };
  const Strength strength = with_gain(usual_optical_gain);
  if (!(strength.scatter < most_mode_scatter)) {
    throw InputError(
        fmt::format("the modes are not those of turbulence: its model misses them by {:.0f}%", 100 * strength.scatter),
        "check the optics file's mirrors, and leave out calibrations with --first-frame");
  }
  const double r0_m = strength.r0_m();
  const double of_gain = std::abs(with_gain(lowest_optical_gain).r0_m() / r0_m - 1);
  // A mode of radial order n, which is about √(2k), has 0.37·n cycles across the pupil.
  const double per_m = 0.37 * std::sqrt(2.0 * static_cast<double>(median(fitted))) / optics.telescope.diameter_m;
  const double of_outer_scale = 1.1 / std::pow(per_m * short_outer_scale_m, 2);
  // Modes of one radial order share their eddies, so only about one in four counts.
  const double of_sample = 0.6 * strength.scatter / std::sqrt(static_cast<double>(fitted.size()) / 4);
  const bool may_wrap = spectra.optical_gain * median(optical_gains(*loop.parameters, modes.count())) < wrapping_gain;
  const double share =
      std::hypot(std::hypot(of_gain, of_outer_scale, may_wrap ? wrapping_error : 0), of_sample, modal_r0_error);
  if (!(share < most_r0_error))
    throw InputError(fmt::format("its error would be {:.0f}%", 100 * share), "take a longer run, with a higher gain");
  add_seeing(r0_m, share, results);
  if (may_wrap) {
    results.add_limit(
        "r0 may be a quarter too small, and the residual far too small: with so low an optical gain, the mirrors may "
        "hold steps of a whole wave, which the sensor does not see");
  }
  results.add_limit(
      fmt::format("r0 comes from the modes {} to {}, for an outer scale of {:g} m{}", fitted.front(), fitted.back(),
                  assumed_outer_scale_m,
                  unknown_gain_law != nullptr ? fmt::format(" and an optical gain of {:g}", usual_optical_gain) : ""));
}

}  // namespace tau0::analysis
