#include "rtc/tools/analysis/seeing.hpp"

#include <fmt/core.h>

#include <cmath>

#include "rtc/base/statistics.hpp"
#include "rtc/formats/report/chart.hpp"
#include "rtc/formats/report/markup.hpp"
#include "rtc/tools/analysis/centroid_gain.hpp"
#include "rtc/tools/analysis/pair_fit.hpp"
#include "rtc/tools/analysis/plots.hpp"

namespace tau0::analysis {
namespace {

constexpr std::size_t least_seeing_frames = 700;
constexpr double least_signal = 0.05;      // The turbulence's variance between neighbours, over the noise's.
constexpr double least_fast_share = 0.25;  // Of that variance: what changes within a segment.
constexpr double most_clipped_share = 0.2;
constexpr double most_misfit = 0.15;
constexpr double most_r0_error = 0.25;
constexpr double r0_model_error = 0.015;
constexpr double first_r0_error = 0.04;  // What the jackknife misses after a second.
// Of its logarithm: always, and after a second. The segments share their large eddies, so the jackknife misses it.
constexpr double least_outer_scale_error = 0.3;
constexpr double first_outer_scale_error = 1;

/// Spots that move far are truncated by their windows, and r0 comes out too large by about this share. It is a bound on
/// what simulated open loops show.
double truncation_error(const Loop& loop, const SensorCovariance& sensor) {
  const double half_window = loop.system.sensors[sensor.lenslets().sensor].window / 2.0;
  return std::pow(sensor.measured_rms_px() / half_window / 0.32, 4);
}

/// A window cuts off the spot's wings, so its CoG takes the path from a strip inside the lenslet's edges, and
/// neighbours no longer share it. The strip narrows as the field of view widens, and the factor is from simulations.
std::optional<double> expected_constant(const Loop& loop, const Lenslets& lenslets) {
  const Sensor& sensor = loop.system.sensors[lenslets.sensor];
  if (!loop.optics || sensor.centroider != Centroider::centre_of_gravity) return std::nullopt;
  const double spot_rad = loop.optics->sensors[lenslets.sensor].wavelength_nm * 1e-9 / lenslets.side_m;
  return 1.2 * std::pow(sensor.window * lenslets.pixel_rad / spot_rad, -5.0 / 3);
}

/// Converts each subaperture's slopes to radians. Gains that are not significant are left out.
std::vector<double> scales_of(const CalibratedSensor& sensor, double gain) {
  const Lenslets& lenslets = sensor.covariance->lenslets();
  std::vector<double> scales(lenslets.count(), lenslets.pixel_rad / gain);
  if (!sensor.gains) return scales;
  const bool are_uneven = sensor.gains->scatter > 2 * sensor.gains->error;
  for (std::size_t w = 0; w < scales.size(); ++w) {
    if (are_uneven) scales[w] /= sensor.gains->gains[w].value;
    if (!sensor.gains->faults[w].empty()) scales[w] = 0;
  }
  return scales;
}

/// The mean over the sensors, in rad²: with each segment left out in turn, and last with none.
std::vector<std::vector<double>> binned(std::span<const CalibratedSensor> sensors,
                                        std::span<const CentroidGain> scales) {
  const std::size_t segments = sensors[0].covariance->correlator().segments();
  std::vector bins(segments + 1, std::vector<double>(sensors[0].covariance->separations().size()));
  for (std::size_t s = 0; s < sensors.size(); ++s) {
    const SensorCovariance& sensor = *sensors[s].covariance;
    const std::vector<double> factors = scales_of(sensors[s], scales[s].gain.value);
    for (std::size_t left_out = 0; left_out <= segments; ++left_out) {
      const std::vector<double> own = pair_variances(sensor, sensor.covariances(left_out), factors);
      for (std::size_t b = 0; b < own.size(); ++b) bins[left_out][b] += own[b] / static_cast<double>(sensors.size());
    }
  }
  return bins;
}

void report_pairs(const SensorCovariance& sensor, const std::vector<std::vector<double>>& bins,
                  const PairFit::Result& fitted, Results& results) {
  constexpr double arcsec2 = 1 / (radians_per_arcsec * radians_per_arcsec);
  using Kind = html::Trace::Kind;
  html::Chart chart{"Variance of the difference of two slopes", {"separation, m"}, {"arcsec²"}, true};
  chart.traces = {{Kind::dots, 0}, {Kind::dots, 1}, {Kind::line, 0}, {Kind::line, 1}};
  Json list = Json::array();
  for (std::size_t b = 0; b < fitted.variances.size(); ++b) {
    if (std::isnan(bins.back()[b])) continue;
    const Point apart = sensor.separations()[b];
    const Xy apart_m{apart.x * sensor.lenslets().side_m, apart.y * sensor.lenslets().side_m};
    std::vector<double> trials(bins.size() - 1);
    for (std::size_t t = 0; t < trials.size(); ++t) trials[t] = bins[t][b] * arcsec2;
    list.push_back({{"along_m", rounded(apart_m.x)},
                    {"across_m", rounded(apart_m.y)},
                    {"variance_arcsec2", json_of({bins.back()[b] * arcsec2, jackknife_error(trials)})},
                    {"model_arcsec2", rounded(fitted.variances[b] * arcsec2)}});
    if (apart.x != 0 && apart.y != 0) continue;
    const std::size_t series = apart.y == 0 ? 0 : 1;
    chart.traces[series].points.emplace_back(apart_m.x + apart_m.y, bins.back()[b] * arcsec2);
    chart.traces[2 + series].points.emplace_back(apart_m.x + apart_m.y, fitted.variances[b] * arcsec2);
  }
  results.set("pairs", std::move(list));
  const std::string legend =
      html::swatch(0) + " along the slopes' axis, " + html::swatch(1) +
      " across it. Dots are measured, less the noise, and lines are the von Kármán fit. It rests "
      "on the short separations, since a run holds few large eddies.";
  results.add_html("Seeing", html::draw(chart) + aside(legend));
}

void report_outer_scale(const Lenslets& lenslets, double seconds, double outer_scale_m,
                        std::span<const double> logarithms, Results& results) {
  const double diameter_m = lenslets.side_m * lenslets.across;
  const double error =
      std::hypot(jackknife_error(logarithms), least_outer_scale_error, first_outer_scale_error / std::sqrt(seconds));
  // A pupil hardly tells a large outer scale from a larger one, so the upper error is stated.
  if (outer_scale_m < 1.01 * PairFit::least_outer_scale * diameter_m ||
      outer_scale_m > PairFit::most_outer_scale * diameter_m / 4 || error > std::log(2.5)) {
    return results.add_limit(fmt::format(
        "no outer scale: the best fit is {:.3g} m, but this pupil and so short a run do not fix it", outer_scale_m));
  }
  results.add_estimate("outer_scale_m", "outer scale", {outer_scale_m, outer_scale_m * std::expm1(error)}, "m");
}

}  // namespace

void require_turbulence(const SensorCovariance& sensor) {
  const Correlator& correlator = sensor.correlator();
  if (correlator.count() < least_seeing_frames) {
    throw InputError(fmt::format("the run is too short, with {} frames of the {} that are needed", correlator.count(),
                                 least_seeing_frames),
                     "take several seconds");
  }
  if (!sensor.knows_noise()) throw InputError("the frames have too many gaps to tell the noise from the turbulence");
  const std::vector<double> ones(sensor.lenslets().count(), 1);
  const double noise = 2 * median(sensor.noise());
  const double turbulence = pair_variances(sensor, sensor.covariances(), ones)[0];
  if (!(turbulence > least_signal * noise)) {
    throw InputError("the slopes show no moving air above their noise",
                     "the light may be a lamp's or too faint, or there is no wind");
  }
  const double slow = pair_variances(sensor, correlator.covariances(), ones)[0] -
                      pair_variances(sensor, correlator.covariances_within(), ones)[0];
  if (slow > (1 - least_fast_share) * turbulence)
    throw InputError("the run is too short for so slow a wind: the turbulence has hardly changed", "take a longer one");
}

void report_seeing(const Loop& loop, std::span<const CalibratedSensor> sensors, Results& results) {
  const SensorCovariance& first = *sensors[0].covariance;
  require_turbulence(first);
  if (loop.clipped_share > most_clipped_share)
    throw InputError("saturated pixels change the centroids' gain", "shorten the exposure, or lower the camera's gain");
  std::vector<CentroidGain> scales;
  double truncation = 0;
  for (const CalibratedSensor& sensor : sensors) {
    scales.push_back(find_centroid_gain(loop, sensor.covariance->lenslets(), results.counts().closed > 0));
    truncation = std::max(truncation, truncation_error(loop, *sensor.covariance));
  }
  const std::string spot_motion =
      fmt::format("the spots move by {:.2g} pixels rms, and saturate their windows of {}", first.measured_rms_px(),
                  loop.system.sensors[first.lenslets().sensor].window);
  if (truncation > most_r0_error) throw InputError(spot_motion, "close the loop, with enough stroke and a stable gain");

  const auto bins = binned(sensors, scales);
  const PairFit fit(first.lenslets(), first.separations(), bins.back(), expected_constant(loop, first.lenslets()));
  const PairFit::Result best = fit.fit(bins.back());
  const double misfit = std::max(best.misfit, std::abs(best.constant_share) / 5);
  if (!(misfit < most_misfit)) {
    throw InputError(fmt::format("the slopes are not those of turbulence: its model misses them by {:.0f}%",
                                 std::isnan(misfit) ? 100 : 100 * misfit),
                     "check the interaction matrix, and leave out calibrations with --first-frame");
  }
  std::vector<double> r0_logarithms;
  std::vector<double> outer_logarithms;
  for (std::size_t segment = 0; segment + 1 < bins.size(); ++segment) {
    const PairFit::Result trial = fit.fit(bins[segment]);
    r0_logarithms.push_back(std::log(trial.r0_m));
    outer_logarithms.push_back(std::log(trial.outer_scale_m));
  }
  const double seconds = static_cast<double>(first.correlator().count()) / loop.system.rate_hz;
  const double of_gain = 1.2 * scales[0].gain.error / scales[0].gain.value;
  const double share = std::hypot(jackknife_error(r0_logarithms), of_gain,
                                  std::hypot(truncation, r0_model_error, first_r0_error / std::sqrt(seconds)));
  if (!(share < most_r0_error)) {
    throw InputError("the turbulence changes too much within the run",
                     "choose a steady part with --first-frame and --frames");
  }
  const double seeing_arcsec = 0.976 * r0_wavelength_m / best.r0_m / radians_per_arcsec;
  results.add_estimate("r0_m", "r0 at 500 nm", {best.r0_m, share * best.r0_m}, "m");
  results.add_estimate("seeing_arcsec", "seeing at 500 nm", {seeing_arcsec, share * seeing_arcsec}, "arcsec");
  report_outer_scale(first.lenslets(), seconds, best.outer_scale_m, outer_logarithms, results);
  results.set("centroid_gain", json_of(scales[0].gain));
  if (!scales[0].limit.empty()) results.add_limit(scales[0].limit);
  if (truncation > 0.03)
    results.add_limit(fmt::format("r0 may be {:.0f}% too large: {}", 100 * truncation, spot_motion));
  if (first.lenslets().star.altitude_m)
    results.add_limit("r0 and the wind are those that a laser star sees: its cone makes high layers weaker and faster");
  report_pairs(first, bins, best, results);
}

}  // namespace tau0::analysis
