#include "rtc/tools/prediction/kalman_identification.hpp"

#include <algorithm>
#include <numbers>
#include <utility>

#include "rtc/base/statistics.hpp"

namespace tau0::prediction::lqg {
namespace {

constexpr std::size_t most_resonances = 5;
constexpr int most_candidates = 8;
constexpr double least_damping = 0.005;  // Half a bin.
constexpr double most_line_damping = 0.1;
constexpr double corner = 0.1;  // A first guess of where the turbulence's spectrum steepens, in radians a frame.
constexpr double significant_deviance = 28;  // Chance gives about 16 at the best of 3,000 places and widths.

/// Twice the negative logarithm of Whittle's likelihood, for one value that is `ratio` times the model's.
double deviance(double ratio) {
  return std::max(2 * (ratio - 1 - std::log(ratio)), 0.0);
}

/// Above `outlier` the deviance grows only with the logarithm, so that lines not yet in the model do not distort it.
std::vector<double> deviance_residuals(const Model& model, const Spectrum& spectrum) {
  constexpr double outlier = 4;
  std::vector<double> residuals = model.power(spectrum.bins);
  for (std::size_t k = 0; k < residuals.size(); ++k) {
    const double ratio = spectrum.bins[k].power / residuals[k];
    const double each =
        ratio > outlier ? deviance(outlier) + 2 * (outlier - 1) * std::log(ratio / outlier) : deviance(ratio);
    residuals[k] = std::copysign(std::sqrt(spectrum.samples * spectrum.bins[k].share * each), ratio - 1);
  }
  return residuals;
}

double fit_spectrum(Model& model, const Spectrum& spectrum) {
  const auto residuals = [&](const Model& trial) { return deviance_residuals(trial, spectrum); };
  return fit(model, residuals, {1, 3e-3, 12});
}

Model first_guess(const Spectrum& spectrum) {
  std::vector<double> steps;
  std::vector<double> noises;
  for (const Bin& bin : spectrum.bins) {
    if (bin.frequency < 2 * corner) steps.push_back(bin.power * bin.frequency * bin.frequency);
    if (bin.frequency > std::numbers::pi / 2) noises.push_back(bin.power);
  }
  const double step = median(steps);
  return {{median(noises), added_noise}, {0.1 * step}, {step * corner * corner}, {corner, 1e-3, 2}, {}};
}

/// The same with most of the turbulence in a broad resonance, which suits a spectrum that is flat at low frequencies.
Model with_stationary_turbulence(Model model, const Spectrum& spectrum) {
  const double step = model.position_drive.value + first_guess(spectrum).position_drive.value;
  model.resonances.push_back({{corner, 0.01, 1}, {corner, 0.01, 2}, {4 * step}});
  model.position_drive.value /= 100;
  model.velocity_drive.value /= 100;
  return model;
}

/// The half width that the spectrum gives to a sinusoid.
double resolved_width(double frequency, const Spectrum& spectrum) {
  return std::max(2.5 * least_damping * frequency, 2 * spectrum.resolution);
}

/// Whether the mean power within a half width of a frequency is `least_ratio` times the continuum on both sides or
/// more.
bool stands_out(double frequency, double half_width, double least_ratio, const Spectrum& spectrum) {
  std::vector<double> below;
  std::vector<double> above;
  double sum = 0;
  double count = 0;
  for (const Bin& bin : spectrum.bins) {
    const double distance = std::abs(bin.frequency - frequency) / half_width;
    if (distance < 1) {
      sum += bin.power;
      ++count;
    } else if (distance > 1.5 && distance < 4.5) {
      (bin.frequency < frequency ? below : above).push_back(bin.power);
    }
  }
  if (below.empty() || count == 0) return false;
  const double ratio = sum / count / std::sqrt(median(below) * median(above.empty() ? below : above));
  const double values = spectrum.samples * 2 * half_width / std::numbers::pi;
  return ratio > least_ratio && values * deviance(ratio) > 2 * significant_deviance;  // The continuum is uncertain too.
}

/// A narrow peak's frequency is measured, not fitted: the fit sees only its tails, and a sinusoid has none.
bool is_narrow_peak(const Resonance& resonance) {
  return resonance.frequency.least == resonance.frequency.most;
}

/// Neighbouring bins that have more power than the model.
struct Excess {
  std::size_t first = 0;
  std::size_t end = 0;
  double significance = 0;
};

/// The spectrum over the model's, or 1 where there is no more to find.
std::vector<double> unexplained(const Spectrum& spectrum, const Model& model, const std::vector<bool>& is_tried) {
  std::vector<double> ratios = model.power(spectrum.bins);
  for (std::size_t k = 0; k < ratios.size(); ++k) {
    const auto covers = [&](const Resonance& one) {
      return is_narrow_peak(one) && is_near(one.frequency.value, spectrum.bins[k].frequency, spectrum);
    };
    ratios[k] = is_tried[k] || std::ranges::any_of(model.resonances, covers) ? 1 : spectrum.bins[k].power / ratios[k];
  }
  return ratios;
}

Excess largest_excess(const Spectrum& spectrum, const std::vector<double>& ratios) {
  std::vector<double> shares{0};  // Cumulative, as is the next.
  std::vector<double> sums{0};
  for (std::size_t k = 0; k < ratios.size(); ++k) {
    shares.push_back(shares.back() + spectrum.bins[k].share);
    sums.push_back(sums.back() + spectrum.bins[k].share * ratios[k]);
  }
  Excess best;
  for (std::size_t width = 1; width <= 128; width *= 2) {
    for (std::size_t first = 0, end = width; end <= ratios.size(); ++first, ++end) {
      const double share = shares[end] - shares[first];
      const double ratio = (sums[end] - sums[first]) / share;
      const double significance = ratio > 1 ? spectrum.samples * share * deviance(ratio) : 0;
      if (significance > best.significance) best = {first, end, significance};
    }
  }
  return best;
}

/// The part of an excess around its highest bin, if that is a significant peak no wider than the spectrum resolves.
std::optional<Excess> narrow_peak(const Excess& excess, const Spectrum& spectrum, const std::vector<double>& ratios) {
  const auto within = std::span(ratios).subspan(excess.first, excess.end - excess.first);
  const std::size_t top = excess.first + static_cast<std::size_t>(std::ranges::max_element(within) - within.begin());
  const std::vector<Bin>& bins = spectrum.bins;
  const double frequency = bins[top].frequency;
  Excess peak{top, top + 1, spectrum.samples * bins[top].share * deviance(ratios[top])};
  if (peak.significance < significant_deviance) return std::nullopt;
  if (!stands_out(frequency, resolved_width(frequency, spectrum), 5, spectrum)) return std::nullopt;
  while (peak.first > 0 && is_near(frequency, bins[peak.first - 1].frequency, spectrum)) --peak.first;
  while (peak.end < bins.size() && is_near(frequency, bins[peak.end].frequency, spectrum)) ++peak.end;
  return peak;
}

Resonance resonance_for(const Excess& excess, const Spectrum& spectrum, bool is_narrow) {
  double share = 0;
  double variance = 0;
  double moment = 0;
  for (const Bin& bin : std::span(spectrum.bins).subspan(excess.first, excess.end - excess.first)) {
    share += bin.share;
    variance += bin.share * bin.power;
    moment += bin.share * bin.power * bin.frequency;
  }
  const double frequency = std::clamp(moment / variance, 2 * spectrum.resolution, highest_frequency);
  const double least = std::max(least_damping * frequency, 0.5 * spectrum.resolution);
  if (is_narrow) return {{frequency, frequency, frequency}, {least, least, 4 * least}, {0.1 * least * variance}};
  const double decay = std::max(std::numbers::pi * share / 4, least);
  return {{frequency, 2 * spectrum.resolution, highest_frequency}, {decay, least, 2}, {2 * decay * variance}};
}

/// Whether it has no more lines than allowed, and no two at one frequency.
bool is_admissible(const Model& model, const Spectrum& spectrum, std::size_t most_lines) {
  std::vector<double> lines;
  for (const Resonance& one : model.resonances) {
    if (!is_line(one, spectrum)) continue;
    const auto is_same = [&](double other) { return is_near(one.frequency.value, other, spectrum); };
    if (std::ranges::any_of(lines, is_same)) return false;
    lines.push_back(one.frequency.value);
  }
  return lines.size() <= most_lines;
}

/// Gives each narrow peak the variance that the spectrum shows, and the least width if it has little in its tails.
void add_sinusoids(Model& model, const Spectrum& spectrum) {
  const std::vector<double> expected = model.power(spectrum.bins);
  for (Resonance& one : model.resonances) {
    if (!is_narrow_peak(one)) continue;
    double missing = 0;
    for (std::size_t k = 0; k < expected.size(); ++k) {
      const Bin& bin = spectrum.bins[k];
      if (is_near(one.frequency.value, bin.frequency, spectrum)) missing += bin.share * (bin.power - expected[k]);
    }
    const double variance = one.variance() + std::max(missing, 0.0);
    if (missing > one.variance()) one.decay.value = one.decay.least;
    one.drive.value *= variance / one.variance();
  }
}

}  // namespace

bool is_line(const Resonance& resonance, const Spectrum& spectrum) {
  if (is_narrow_peak(resonance)) return true;
  const double frequency = resonance.frequency.value;
  if (resonance.decay.value > most_line_damping * frequency) return false;
  return stands_out(frequency, std::max(resonance.decay.value, resolved_width(frequency, spectrum)), 2.5, spectrum);
}

bool is_near(double frequency, double other, const Spectrum& spectrum) {
  return std::abs(other - frequency) < resolved_width(frequency, spectrum);
}

Model identify(Spectrum spectrum, std::size_t most_lines) {
  for (Bin& bin : spectrum.bins) bin.power += added_noise;
  Model model = first_guess(spectrum);
  double misfit = fit_spectrum(model, spectrum);
  const auto accepts = [&](Model larger) {
    const bool is_certain = is_narrow_peak(larger.resonances.back());
    if (is_certain && !is_admissible(larger, spectrum, most_lines)) return false;
    const double new_misfit = fit_spectrum(larger, spectrum);
    if (!is_certain && new_misfit > misfit - significant_deviance / 2) return false;
    if (!is_admissible(larger, spectrum, most_lines)) return false;
    model = std::move(larger);
    misfit = new_misfit;
    return true;
  };
  std::vector<bool> is_tried(spectrum.bins.size());
  for (int candidate = 0; candidate < most_candidates && model.resonances.size() < most_resonances; ++candidate) {
    const std::vector<double> ratios = unexplained(spectrum, model, is_tried);
    const Excess widest = largest_excess(spectrum, ratios);
    if (widest.significance < significant_deviance) break;
    const std::optional<Excess> peak = narrow_peak(widest, spectrum, ratios);
    const Excess excess = peak.value_or(widest);
    Model larger = model;
    larger.resonances.push_back(resonance_for(excess, spectrum, peak.has_value()));
    if (accepts(std::move(larger))) continue;
    for (std::size_t k = excess.first; k < excess.end; ++k) is_tried[k] = true;
  }
  if (model.resonances.size() < most_resonances) accepts(with_stationary_turbulence(model, spectrum));
  add_sinusoids(model, spectrum);
  return model;
}

}  // namespace tau0::prediction::lqg
