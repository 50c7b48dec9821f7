// Estimates r0, the outer scale and the seeing from differential image motion: the variance of the difference of two
// subapertures' slopes, binned by their separation. Vibrations and tracking errors cancel in it.
#include <fmt/format.h>

#include <numeric>

#include "rtc/base/statistics.hpp"
#include "rtc/formats/report/chart.hpp"
#include "rtc/formats/report/markup.hpp"
#include "rtc/tools/analysis/estimators.hpp"
#include "rtc/tools/analysis/plots.hpp"
#include "rtc/tools/analysis/slope_model.hpp"

namespace tau0::analysis {
namespace {

constexpr std::size_t least_seeing_frames = 700;
constexpr double least_signal = 0.05;      // The turbulence's variance between neighbours, over the noise's.
constexpr double least_fast_share = 0.25;  // Of that variance: what changes within a segment.
constexpr double most_clipped_share = 0.2;
constexpr double most_misfit = 0.15;
constexpr double r0_model_error = 0.015;
constexpr double first_r0_error = 0.04;  // What the jackknife misses after a second.
// Of its logarithm: always, and after a second. The segments share their large eddies, so the jackknife misses it.
constexpr double least_outer_scale_error = 0.3;
constexpr double first_outer_scale_error = 1;

/// The outer scales that are tried, in diameters.
constexpr double least_outer_scale = 0.25;
constexpr double most_outer_scale = 64;
constexpr int outer_scale_steps = 24;
constexpr int finer_steps = 32;
constexpr double weighting_outer_scale = 3;  // In diameters.
/// A bin's independent error, as from the model, over the sampling error of the nearest pairs.
constexpr double own_error_share = 0.3;
/// Likewise, of a constant that is expected.
constexpr double constant_error_share = 0.7;

double outer_scale_at(double step) {
  return least_outer_scale * std::pow(most_outer_scale / least_outer_scale, step / outer_scale_steps);
}

std::vector<double> model_variances(const reconstruction::VonKarman& model, std::span<const Point> separations) {
  return mapped(separations, [&](Point apart) {
    return 2 * (slope_covariance(model, 0, 0) - slope_covariance(model, apart.x, apart.y));
  });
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

/// For each of the sensor's separations, in the covariances' unit. `scales` multiplies each subaperture's slopes, and
/// is 0 for one that is left out. A separation without pairs gets NaN.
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

/// Generalised least squares, with the covariance that the bins have under turbulence. Neighbouring bins share their
/// large eddies, of which a run has few, so r0 rests on the small ones. A constant is fitted too. It absorbs errors
/// that are independent between subapertures, such as that of a centroid which is not quite a mean gradient.
class PairFit {
 public:
  struct Result {
    double r0_m = 0;  ///< NaN if the variances are not positive.
    double outer_scale_m = 0;
    std::vector<double> variances;
    double misfit = 0;          ///< The relative rms residual at short separations.
    double constant_share = 0;  ///< Of the turbulence's variance at the first separation.
  };

  /// `sample` tells which separations have no pairs. `constant_share` is what to expect, if that is known.
  PairFit(const Lenslets& lenslets, std::span<const Point> separations, std::span<const double> sample,
          std::optional<double> constant_share)
      : side_m_(lenslets.side_m),
        diameter_m_(lenslets.side_m * lenslets.across),
        separations_(separations.begin(), separations.end()),
        weights_(algebra::identity(separations.size())) {
    for (int step = 0; step <= outer_scale_steps; ++step)
      models_.push_back(
          model_variances(lenslet_turbulence(outer_scale_at(step) * lenslets.across, lenslets.across), separations));
    for (std::vector<double>& model : models_) {
      for (const double constant = constant_share.value_or(0) * model[0]; double& variance : model)
        variance += constant;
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

  /// The variances are in rad².
  [[nodiscard]] Result fit(std::span<const double> variances) const {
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

 private:
  [[nodiscard]] std::vector<double> model_at(double step) const {
    const std::size_t below = std::min(static_cast<std::size_t>(step), models_.size() - 2);
    std::vector<double> model(separations_.size());
    for (std::size_t i = 0; i < model.size(); ++i)
      model[i] = std::lerp(models_[below][i], models_[below + 1][i], step - static_cast<double>(below));
    return model;
  }

  double side_m_;
  double diameter_m_;
  std::vector<Point> separations_;
  std::vector<std::vector<double>> models_;  ///< For outer scales on a logarithmic grid.
  algebra::Dense weights_;                   ///< Separations × separations.
  std::vector<double> to_constant_;
};

/// Spots that move far are truncated by their windows, and r0 comes out too large by about this share. It is a bound on
/// what simulated open loops show.
double truncation_error(const Loop& loop, const SensorCovariance& sensor) {
  const double half_window = loop.window(sensor.lenslets().sensor) / 2;
  return half_window > 0 ? std::pow(sensor.measured_rms_px() / half_window / 0.32, 4) : 0;
}

/// A window cuts off the spot's wings, so its CoG takes the path from a strip inside the lenslet's edges, and
/// neighbours no longer share it. The strip narrows as the field of view widens, and the factor is from simulations.
std::optional<double> expected_constant(const Loop& loop, const Lenslets& lenslets) {
  const double window = loop.window(lenslets.sensor);
  if (!loop.optics || window == 0 || !loop.has_plain_centroids(lenslets.sensor)) return std::nullopt;
  const double spot_rad = loop.optics->sensors[lenslets.sensor].wavelength_nm * 1e-9 / lenslets.side_m;
  return 1.2 * std::pow(window * lenslets.pixel_rad / spot_rad, -5.0 / 3);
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

void report_outer_scale(const Lenslets& lenslets, double seconds, const Jackknife<PairFit::Result>& fits,
                        Results& results) {
  const double outer_scale_m = fits.best.outer_scale_m;
  const double scatter = fits.estimate([](const auto& trial) { return std::log(trial.outer_scale_m); }, 0).error;
  const double diameter_m = lenslets.side_m * lenslets.across;
  const double error = std::hypot(scatter, least_outer_scale_error, first_outer_scale_error / std::sqrt(seconds));
  // A pupil hardly tells a large outer scale from a larger one, so the upper error is stated.
  if (outer_scale_m < 1.01 * least_outer_scale * diameter_m || outer_scale_m > most_outer_scale * diameter_m / 4 ||
      error > std::log(2.5)) {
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
    throw InputError("the slopes show no turbulence above their noise",
                     "the light may be a lamp's or too faint, or there is no wind");
  }
  const double slow = pair_variances(sensor, correlator.covariances(), ones)[0] -
                      pair_variances(sensor, correlator.covariances_within(), ones)[0];
  if (slow > (1 - least_fast_share) * turbulence)
    throw InputError("the run is too short for so slow a wind: the turbulence has hardly changed", "take a longer one");
}

void add_seeing(double r0_m, double share, Results& results) {
  const double seeing_arcsec = 0.976 * r0_wavelength_m / r0_m / radians_per_arcsec;
  results.add_estimate("r0_m", "r0 at 500 nm", {r0_m, share * r0_m}, "m");
  results.add_estimate("seeing_arcsec", "seeing at 500 nm", {seeing_arcsec, share * seeing_arcsec}, "arcsec");
}

void report_seeing(const Loop& loop, std::span<const CalibratedSensor> sensors, Results& results) {
  const SensorCovariance& first = *sensors[0].covariance;
  refuse_if(loop.obstacles.r0);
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
      fmt::format("the spots move by {:.2g} pixels rms, and saturate their windows of {:.3g}", first.measured_rms_px(),
                  loop.window(first.lenslets().sensor));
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
  Jackknife<PairFit::Result> fits{best};
  for (std::size_t segment = 0; segment + 1 < bins.size(); ++segment) fits.trials.push_back(fit.fit(bins[segment]));
  const double r0_scatter = fits.estimate([](const auto& trial) { return std::log(trial.r0_m); }, 0).error;
  const double seconds = static_cast<double>(first.correlator().count()) / loop.system.rate_hz;
  const double of_gain = 1.2 * scales[0].gain.error / scales[0].gain.value;
  const double share =
      std::hypot(r0_scatter, of_gain, std::hypot(truncation, r0_model_error, first_r0_error / std::sqrt(seconds)));
  if (!(share < most_r0_error)) {
    throw InputError("the turbulence changes too much within the run",
                     "choose a steady part with --first-frame and --frames");
  }
  add_seeing(best.r0_m, share, results);
  report_outer_scale(first.lenslets(), seconds, fits, results);
  results.set("centroid_gain", json_of(scales[0].gain));
  if (!scales[0].limit.empty()) results.add_limit(scales[0].limit);
  if (truncation > 0.03)
    results.add_limit(fmt::format("r0 may be {:.0f}% too large: {}", 100 * truncation, spot_motion));
  report_pairs(first, bins, best, results);
}

}  // namespace tau0::analysis
