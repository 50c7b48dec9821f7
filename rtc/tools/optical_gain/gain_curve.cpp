#include "rtc/tools/optical_gain/gain_curve.hpp"

#include <fmt/format.h>

#include <numbers>

#include "rtc/base/algebra/dense.hpp"
#include "rtc/base/ranges.hpp"
#include "rtc/base/statistics.hpp"
#include "rtc/tools/analysis/modal_law.hpp"

namespace tau0::optical_gain {
namespace {

constexpr double most_error = 0.2;
constexpr double most_phase_miss = 1;  // In radians.
constexpr double mode_scatter = 0.04;  // Of a mode's gain about the curve.
constexpr double curve_step = 0.08;    // What its logarithm changes by, from one dithered mode to the next.
constexpr int most_delay_frames = 10;  // A longer one would be a whole cycle of the dithers.

double weight_of(const Response& response) {
  return 1 / (response.error * response.error + mode_scatter * mode_scatter);
}

/// A fraction of a frame mixes two commands, so it lowers the response too.
std::complex<double> without_delay(const Response& response, double delay_frames) {
  return response.ratio / analysis::Dynamics{{{1}, {1}}, delay_frames}.open_loop(response.cycles);
}

double fit_delay(std::span<const Response> responses) {
  double best = 1;
  double most = 0;
  for (int hundredths = 100; hundredths <= 100 * most_delay_frames; ++hundredths) {
    double agreement = 0;
    for (const Response& response : responses)
      agreement += weight_of(response) * std::cos(std::arg(without_delay(response, hundredths / 100.0)));
    if (agreement <= most) continue;
    most = agreement;
    best = hundredths / 100.0;
  }
  return best;
}

/// A pyramid's residual mixes the modes, so a part of the loop's answer to a dither comes back through all the others.
/// That advances the phases. The part grows with the gain that is lost: in simulations it is up to 0.4 of that.
double longest_delay(std::vector<Response> responses, const System& system) {
  const double gain = median(mapped(responses, [](const Response& own) { return std::abs(own.ratio); }));
  const double returned = analysis::has_varying_gain(system) ? 0.5 * std::max(1 - gain, 0.0) : 0;
  for (Response& response : responses) response.ratio /= 1.0 + returned * response.answer;
  const double common = fit_delay(responses);
  double longest = common;
  for (const Response& response : responses) {  // Some modes may be a slower mirror's.
    const double lag = -std::arg(without_delay(response, common)) - 3 * response.error;
    longest = std::max(longest, common + lag / (2 * std::numbers::pi * response.cycles));
  }
  return longest;
}

/// The likeliest gains of all dithered modes, if their logarithm is a random walk. One that was not seen follows its
/// neighbours.
std::vector<ModeGain> smoothed(std::span<const Response> responses, std::span<const ModeGain> measured) {
  const std::size_t count = responses.size();
  algebra::Dense precision(count, count);
  std::vector<double> weighted(count);
  for (std::size_t i = 0; i < count; ++i) {
    if (const auto own = std::ranges::find(measured, responses[i].mode, &ModeGain::mode); own != measured.end()) {
      precision(i, i) += weight_of(responses[i]);
      weighted[i] = weight_of(responses[i]) * std::log(own->value);
    }
    if (i == 0) continue;
    constexpr double tie = 1 / (curve_step * curve_step);
    precision(i, i) += tie;
    precision(i - 1, i - 1) += tie;
    precision(i, i - 1) = precision(i - 1, i) = -tie;
  }
  algebra::Dense covariance = algebra::identity(count);
  if (!algebra::divide_by_positive(covariance, std::move(precision))) throw Error("the gains could not be smoothed");
  return mapped(indices_below(count), [&](std::size_t i) {
    return ModeGain{responses[i].mode, std::exp(algebra::dot(covariance.row(i), weighted)),
                    std::hypot(std::sqrt(covariance(i, i)), mode_scatter)};
  });
}

/// The knots begin with the first mode, and end with the last.
ModeGain interpolated(std::span<const ModeGain> knots, std::size_t mode) {
  const auto above = std::ranges::lower_bound(knots, mode, {}, &ModeGain::mode);
  if (above->mode == mode) return *above;
  const ModeGain& below = *(above - 1);
  const double share = (place_of(mode) - place_of(below.mode)) / (place_of(above->mode) - place_of(below.mode));
  return {mode, std::lerp(below.value, above->value, share), std::lerp(below.error, above->error, share)};
}

}  // namespace

GainCurve fit_gain_curve(std::span<const Response> responses, const System& system) {
  std::vector<Response> seen(responses.begin(), responses.end());
  std::erase_if(seen,
                [](const Response& own) { return !(own.error < most_error && std::isfinite(std::abs(own.ratio))); });
  if (2 * seen.size() < responses.size()) {
    throw DitherUnseen(fmt::format("the dither is not seen: it stands out of the noise in {} of {} modes", seen.size(),
                                   responses.size()),
                       "check that the mirror moves and that the sensor has light; or raise --frames or --amplitude");
  }
  GainCurve curve{.delay_frames = fit_delay(seen)};
  curve.longest_delay_frames = std::max(curve.delay_frames, longest_delay(seen, system));
  // A fraction of a frame raises the gains, so it counts only if the delay cannot be whole.
  const double whole = std::ceil(curve.delay_frames);
  const double counted = whole <= curve.longest_delay_frames ? whole : curve.delay_frames;
  for (const Response& response : seen) {
    if (std::abs(std::arg(without_delay(response, curve.delay_frames))) < most_phase_miss)
      curve.measured.push_back({response.mode, std::abs(without_delay(response, counted)), response.error});
  }
  if (2 * curve.measured.size() < responses.size()) {
    throw DitherUnseen(
        fmt::format("the dither is seen, but no delay of 1 to {} frames explains its phases", most_delay_frames),
        "check the matrix and the delay, with tau0 calibrate check and tau0 calibrate delay");
  }
  const std::vector<ModeGain> knots = smoothed(responses, curve.measured);
  curve.all = mapped(indices_below(system.modes), [&](std::size_t mode) { return interpolated(knots, mode); });
  return curve;
}

}  // namespace tau0::optical_gain
