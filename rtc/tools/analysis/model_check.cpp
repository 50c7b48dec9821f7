#include "rtc/tools/analysis/model_check.hpp"

#include <fmt/format.h>

#include <cfloat>

#include "rtc/base/statistics.hpp"
#include "rtc/tools/analysis/spectral_lines.hpp"

namespace tau0::analysis {
namespace {

constexpr std::size_t floor_bands = 16;
using Levels = std::array<double, floor_bands>;

double centre_of_band(std::size_t band) {
  return (static_cast<double>(band) + 0.5) / (2 * floor_bands);
}

/// The modes whose noise the loop shapes.
std::vector<std::size_t> closed_modes(const ModalSpectra& spectra, const ModalLaw& law) {
  std::vector<std::size_t> modes;
  for (std::size_t mode = 0; mode < law.gains.size(); ++mode) {
    if (law.gains[mode] > 0 && spectra.noise[mode] > 0) modes.push_back(mode);
  }
  return modes;
}

/// In each band: the median closed mode's open-loop power over its noise floor.
class FloorLevels {
 public:
  /// As they would be if the pseudo open loop had used this delay for the median mode.
  FloorLevels(const ModalSpectra& spectra, const ModalLaw& law, double delay_frames) {
    const std::size_t width = (spectra.open_loop.channels() - 1) / floor_bands;
    const double change = delay_frames - law.delay_frames();
    for (const std::size_t mode : closed_modes(spectra, law)) {
      const Dynamics& assumed = law.dynamics[mode];
      const Dynamics tried{assumed.filter, std::max(assumed.delay_frames + change, 1.0)};
      for (std::size_t band = 0; band < floor_bands; ++band) {
        const auto power = spectra.open_loop.power.row(mode).subspan(band * width + 1, width - 1);
        const double mean = std::reduce(power.begin(), power.end()) / static_cast<double>(power.size());
        const double floor = spectra.noise[mode] / static_cast<double>(width * floor_bands);
        const double cycles = centre_of_band(band);
        bands_.at(band).push_back({mean / floor / std::norm(1.0 + law.gains[mode] * assumed.open_loop(cycles)),
                                   law.gains[mode] * tried.open_loop(cycles)});
      }
    }
  }

  /// And if it had used this optical gain.
  [[nodiscard]] Levels with(double optical_gain = 1) const {
    Levels levels{};
    for (std::size_t band = 0; band < floor_bands; ++band) {
      levels.at(band) = median(mapped(bands_.at(band), [&](const Level& own) {
        return own.residual * std::norm(1.0 + optical_gain * own.open_loop);
      }));
    }
    return levels;
  }

 private:
  struct Level {
    double residual;
    std::complex<double> open_loop;
  };

  std::array<std::vector<Level>, floor_bands> bands_;
};

/// The statistical error of a band's level; infinite if no mode is closed.
double scatter_of_levels(const ModalSpectra& spectra, const ModalLaw& law) {
  const auto modes = static_cast<double>(closed_modes(spectra, law).size());
  return noise_uncertainty(spectra.open_loop) * std::sqrt(0.8 * floor_bands / modes);
}

/// The relative rms by which the levels miss a flat floor plus the turbulence's steep tail. That tail is capped, so
/// that it cannot hide the dip of a higher gain.
double misfit_of_floor(const Levels& levels) {
  constexpr std::size_t first = 2;
  constexpr double count = floor_bands - first;
  const auto tail = [](std::size_t band) { return std::pow(centre_of_band(first) / centre_of_band(band), 4); };
  double mean = 0;
  double mean_tail = 0;
  for (std::size_t band = first; band < floor_bands; ++band) {
    mean += levels.at(band) / count;
    mean_tail += tail(band) / count;
  }
  double cross = 0;
  double squares = 0;
  for (std::size_t band = first; band < floor_bands; ++band) {
    cross += (tail(band) - mean_tail) * levels.at(band);
    squares += std::pow(tail(band) - mean_tail, 2);
  }
  const double tail_weight = std::clamp(cross / squares, 0.0, 0.5 * mean);
  double sum = 0;
  for (std::size_t band = first; band < floor_bands; ++band)
    sum += std::pow((levels.at(band) - tail_weight * (tail(band) - mean_tail)) / mean - 1, 2);
  return std::sqrt(sum / count);
}

/// `scatter` is the statistical error of a band's level.
std::optional<Estimate> find_optical_gain(const FloorLevels& levels, double scatter) {
  constexpr double step = 0.01;
  constexpr double floor_error = 0.02;
  std::vector<double> misfits;
  const auto gain_at = [](std::ptrdiff_t steps) { return 0.3 + step * static_cast<double>(steps); };
  while (gain_at(std::ssize(misfits)) < 2.5)
    misfits.push_back(misfit_of_floor(levels.with(gain_at(std::ssize(misfits)))));
  const auto best = std::ranges::min_element(misfits);
  if (!(*best < 0.01 + 1.5 * scatter)) return std::nullopt;
  // Within one standard deviation, the sum of squares grows by less than one band's.
  const double bound = std::sqrt(*best * *best + std::pow(std::max(*best, scatter), 2) / floor_bands);
  const double error =
      step / 2 * static_cast<double>(std::ranges::count_if(misfits, [&](double misfit) { return misfit <= bound; }));
  if (error > 0.1 || misfits.front() <= bound || misfits.back() <= bound) return std::nullopt;
  return Estimate{gain_at(best - misfits.begin()), std::hypot(error, floor_error)};
}

/// The scatter of the upper bands, as a share of their mean.
double unevenness(const Levels& levels) {
  const auto upper = std::span(levels).subspan(floor_bands / 2);
  const double mean = std::reduce(upper.begin(), upper.end()) / static_cast<double>(upper.size());
  double sum = 0;
  for (const double level : upper) sum += std::pow(level / mean - 1, 2);
  return std::sqrt(sum / static_cast<double>(upper.size()));
}

/// With this delay, and with the optical gain that makes them flattest if that is in doubt.
Levels flattest_levels(const ModalSpectra& spectra, const ModalLaw& law, double delay_frames) {
  const FloorLevels floor(spectra, law, delay_frames);
  Levels best = floor.with();
  for (int twentieths = 2; law.is_gain_in_doubt && twentieths <= 50; ++twentieths) {
    const Levels tried = floor.with(twentieths / 20.0);
    if (unevenness(tried) < unevenness(best)) best = tried;
  }
  return best;
}

std::optional<std::string> find_warning(const ModalSpectra& spectra, const ModalLaw& law, double scatter) {
  const Levels levels = flattest_levels(spectra, law, law.delay_frames());
  double best_delay = law.delay_frames();
  double least = unevenness(levels);
  for (int quarters = 4; quarters <= 4 * static_cast<int>(history_depth); ++quarters) {
    const double tried = unevenness(flattest_levels(spectra, law, quarters / 4.0));
    if (tried >= least) continue;
    least = tried;
    best_delay = quarters / 4.0;
  }
  if (unevenness(levels) > 0.04 + 2 * scatter && least < 0.5 * unevenness(levels)) {
    // With the gain free as well, the flattest floor does not tell the right delay.
    if (law.is_gain_in_doubt) {
      return fmt::format(
          "the delay is probably wrong: with {:g} frames, no optical gain makes the noise floor flat; tau0 calibrate "
          "delay measures it",
          law.delay_frames());
    }
    return fmt::format(
        "the delay is probably wrong, unless the sensor's gain is: the noise floor would be flat with about {:g} "
        "frames, and is not with {:g}; tau0 calibrate delay measures it",
        best_delay, law.delay_frames());
  }

  // The turbulence can only add to the noise.
  const auto* lowest = std::min_element(levels.begin(), levels.begin() + floor_bands / 2);
  if (*lowest > 0.85 - 4 * scatter) return std::nullopt;
  return fmt::format(
      "the delay or the interaction matrix is probably wrong: with the commands taken out, the spectra lie {:.0f}% "
      "below their own noise floor near {:.0f} Hz",
      100 * (1 - *lowest),
      centre_of_band(static_cast<std::size_t>(lowest - levels.begin())) * spectra.open_loop.rate_hz());
}

}  // namespace

double ModelCheck::significant_gain() const noexcept {
  return optical_gain && std::abs(optical_gain->value - 1) > 2 * optical_gain->error ? optical_gain->value : 1;
}

ModelCheck check_model(const ModalSpectra& spectra, const ModalLaw& law) {
  const double scatter = scatter_of_levels(spectra, law);
  if (!std::isfinite(scatter)) return {};
  ModelCheck check{find_optical_gain(FloorLevels(spectra, law, law.delay_frames()), scatter)};
  if (!check.optical_gain) check.warning = find_warning(spectra, law, scatter);
  // What a pyramid's non-linearity adds to the noise is not quite white.
  constexpr double coloured_share = 0.12;
  if (check.optical_gain && law.is_gain_in_doubt)
    check.optical_gain->error = std::hypot(check.optical_gain->error, coloured_share * check.optical_gain->value);
  return check;
}

std::vector<double> fitting_delays(const ModalSpectra& spectra, const ModalLaw& law) {
  const double scatter = scatter_of_levels(spectra, law);
  std::vector<double> delays;
  for (int quarters = 4; std::isfinite(scatter) && quarters <= 4 * static_cast<int>(history_depth); ++quarters) {
    if (find_optical_gain(FloorLevels(spectra, law, quarters / 4.0), scatter)) delays.push_back(quarters / 4.0);
  }
  return delays;
}

void apply_optical_gain(ModalSpectra& spectra, ModalLaw& law, double gain) {
  if (gain == 1) return;
  Spectra& open_loop = spectra.open_loop;
  const auto total = [&](std::size_t mode) {
    return std::reduce(open_loop.power.row(mode).begin(), open_loop.power.row(mode).end(), DBL_MIN);
  };
  const std::vector<double> before = mapped(indices_below(spectra.variances.size()), total);
  for (std::size_t channel = 0; channel < open_loop.channels(); ++channel) {
    // Not at 0 itself, where an integrator has no value.
    const double cycles = std::max(static_cast<double>(channel), 0.25) * open_loop.channel_hz / open_loop.rate_hz();
    for (std::size_t mode = 0; mode < law.gains.size(); ++mode) {
      const std::complex<double> loop = law.dynamics[mode].open_loop(cycles);
      open_loop.power(mode, channel) *=
          std::norm(1 / gain + law.gains[mode] * loop) / std::norm(1.0 + law.gains[mode] * loop);
      spectra.residual.power(mode, channel) /= gain * gain;
    }
  }
  for (std::size_t mode = 0; mode < before.size(); ++mode) spectra.variances[mode] *= total(mode) / before[mode];
  spectra.optical_gain = gain;
  spectra.find_noise();
  algebra::scale(law.gains, gain);
}

}  // namespace tau0::analysis
