#include "rtc/tools/analysis/outside_law.hpp"

#include <fmt/format.h>

#include <cmath>

namespace tau0::analysis {
namespace {

constexpr double unrelated_misfit = 0.8;
constexpr double least_leak = 1e-4;

/// The file's own matrices go first, and stay unless another fits far better.
LawFit best_fit(const Sample& sample, const OutsideTelemetry& telemetry, const TelemetryOptions& options) {
  LawFit best;
  const auto consider = [&](const std::function<LawFit()>& make) {
    if (best.misfit <= exact_misfit) return;
    LawFit fit = make();
    if (fit.misfit < (best.misfit < unrelated_misfit ? 0.25 : 1) * best.misfit) best = std::move(fit);
  };
  if (has_values(telemetry.to_modes) && !options.outside.control_matrix)
    consider([&] { return fit_law(sample, telemetry.to_modes, dual_rows(telemetry.basis, rounding_share)); });
  for (const algebra::Dense* given : {&telemetry.matrix, &telemetry.responses}) {
    if (!has_values(*given) || best.misfit <= exact_misfit) continue;
    for (algebra::Dense& matrix :
         in_each_order(telemetry, given == &telemetry.matrix ? *given : dual_rows(*given, usual_truncation)))
      consider([&] { return fit_law(sample, std::move(matrix)); });
  }
  consider([&] {
    LawFit fit = fit_law_and_matrix(sample);
    // A filter with history would leave its trace in a matrix that is fitted to an integrator.
    return fit.misfit < known_law_misfit || best.misfit >= unrelated_misfit ? std::move(fit) : LawFit();
  });
  if (best.is_related && best.misfit < unrelated_misfit) return best;
  throw InputError(
      fmt::format("{}: the commands do not follow from the slopes, at any shift of up to {} frames", telemetry.name,
                  most_shift_frames),
      "check that both are of one closed loop, and choose its frames with --first-frame; --control-matrix FILE helps "
      "if there are fewer frames than slopes");
}

MirrorLaw filter_of(const LawFit& fit, std::size_t order) {
  MirrorLaw filter;
  filter.denominator = {1};
  filter.numerator.clear();
  for (std::size_t i = 0; i < order; ++i) {
    filter.numerator.push_back(
        static_cast<float>(fit.typical([&](const OutputFit& own) { return own.inputs[i] / own.inputs[0]; })));
    filter.denominator.push_back(
        static_cast<float>(-fit.typical([&](const OutputFit& own) { return own.feedback[i]; })));
  }
  return filter;
}

/// Of an integrator; 1 for an output that does not move.
double leak_of(const OutputFit& own) {
  return own.inputs.empty() ? 1 : std::max(to_fit_precision(1 - own.feedback[0]), 0.0);
}

/// The loop gets the least of the modes' leaks.
void share_leaks(OutsideLaw& law) {
  for (const OutputFit& own : law.fit.outputs) law.leak = std::min(law.leak, leak_of(own));
  for (const OutputFit& own : law.fit.outputs) {
    const double more = own.inputs.empty() ? 0 : 1 - (1 - leak_of(own)) / (1 - law.leak);
    law.modal.leak.push_back(more > least_leak ? static_cast<float>(more) : 0);
  }
}

/// An output's gain over the common one. It stays 1 unless its own fit is good enough to tell.
double gain_share(const OutputFit& own, double common, double most_misfit) {
  if (own.inputs.empty()) return 0;
  const double share = to_fit_precision(own.inputs[0] / common);
  return std::abs(share - 1) < 1e-3 || own.misfit > most_misfit ? 1 : share;
}

}  // namespace

bool has_values(const algebra::Dense& matrix) {
  return std::ranges::any_of(matrix.values, [](double value) { return value != 0; });
}

double to_fit_precision(double value) {
  return std::round(value * 1e5) / 1e5;
}

std::vector<std::size_t> interleaved_places(const OutsideTelemetry& telemetry) {
  std::vector<std::size_t> places;
  for (const OutsideSensor& sensor : telemetry.sensors) {
    const std::size_t first = places.size();
    for (std::size_t axis = 0; axis < 2; ++axis) {
      for (std::size_t i = axis; i < sensor.slopes.width(); i += 2) places.push_back(first + i);
    }
  }
  return places;
}

std::array<algebra::Dense, 3> in_each_order(const OutsideTelemetry& telemetry, const algebra::Dense& rows) {
  const std::vector<std::size_t> places = interleaved_places(telemetry);
  std::vector<std::size_t> inverse(places.size());
  for (std::size_t i = 0; i < places.size(); ++i) inverse[places[i]] = i;
  return {rows, select_columns(rows, places), select_columns(rows, inverse)};
}

algebra::Dense OutsideLaw::zonal_matrix(const algebra::Dense& basis) const {
  if (modal.gain.empty()) return matrix;
  algebra::Dense rows = matrix;
  for (std::size_t mode = 0; mode < rows.rows; ++mode) algebra::scale(rows.row(mode), modal.gain[mode]);
  return product(transposed(basis), rows);
}

std::vector<double> OutsideLaw::implied_flat(std::vector<double> mean, const algebra::Dense& basis) const {
  algebra::Dense offsets(1, fit.outputs.size());
  for (std::size_t i = 0; i < fit.outputs.size(); ++i) {
    const OutputFit& own = fit.outputs[i];
    if (own.inputs.empty() || own.misfit > 100 * exact_misfit) continue;
    const double decay = 1 - std::reduce(own.feedback.begin(), own.feedback.end());
    if (own.inputs.size() > 1 || decay < least_leak) return {};
    offsets(0, i) =
        own.constant / decay - (fit.to_outputs.empty() ? mean[i] : algebra::dot(fit.to_outputs.row(i), mean));
  }
  if (!has_values(offsets)) return {};
  if (!fit.to_outputs.empty()) offsets = product(offsets, basis);
  std::ranges::transform(mean, offsets.values, mean.begin(), std::plus());
  return mean;
}

OutsideLaw find_law(const Sample& sample, const OutsideTelemetry& telemetry, const TelemetryOptions& options) {
  OutsideLaw law{best_fit(sample, telemetry, options)};
  const LawFit& fit = law.fit;
  const bool is_modal = !fit.to_outputs.empty();
  const double common = fit.typical([](const OutputFit& own) { return own.inputs[0]; });
  const double order = fit.typical([](const OutputFit& own) { return static_cast<double>(own.inputs.size()); });
  law.gain = std::abs(common);
  law.matrix = fit.matrix;
  if (order > 1) {
    law.filter = filter_of(fit, static_cast<std::size_t>(order));
  } else {
    law.leak = fit.typical(leak_of);
    if (is_modal) share_leaks(law);
  }
  for (std::size_t i = 0; i < law.matrix.rows; ++i) {
    const double share = gain_share(fit.outputs[i], common, is_modal ? known_law_misfit : 1e-3);
    algebra::scale(law.matrix.row(i), std::copysign(is_modal ? 1 : share, -common * share));
    if (is_modal) law.modal.gain.push_back(static_cast<float>(std::abs(share)));
  }
  return law;
}

}  // namespace tau0::analysis
