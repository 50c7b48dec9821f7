#include "rtc/tools/analysis/delay_fit.hpp"

#include <fmt/format.h>

#include <cfloat>
#include <cmath>
#include <complex>

namespace tau0::analysis {
namespace {

constexpr std::size_t delay_points = 128;
constexpr std::size_t first_delay_channel = 2;  // The lower ones have the knee of the turbulence.
constexpr std::size_t delay_channels = delay_points / 2 - first_delay_channel;
constexpr std::size_t least_delay_transforms = 8;

double radians_per_frame(std::size_t channel) {
  return 2 * std::numbers::pi * static_cast<double>(first_delay_channel + channel) / delay_points;
}

void remove_mean(std::span<double> values) {
  const double mean = std::reduce(values.begin(), values.end()) / static_cast<double>(values.size());
  for (double& value : values) value -= mean;
}

/// Shapes × channels: the logarithms of power laws on a floor, as the steps from frame to frame have them.
algebra::Dense smooth_shapes() {
  algebra::Dense shapes(0, delay_channels);
  for (const double power : {2.0, 8.0 / 3, 11.0 / 3, 14.0 / 3, 17.0 / 3, 7.0}) {
    for (int knee = -29; knee <= 13; ++knee) {
      shapes.resize_rows(shapes.rows + 1);
      const std::span<double> shape = shapes.row(shapes.rows - 1);
      for (std::size_t channel = 0; channel < delay_channels; ++channel) {
        const double sine = std::sin(radians_per_frame(channel) / 2);
        shape[channel] = std::log(sine * sine * (1 + std::pow(sine / std::exp(0.12 * knee), -power)));
      }
      remove_mean(shape);
    }
  }
  return shapes;
}

/// Welch's PSDs and cross spectrum of the modes' steps, which leak far less than the steep PSDs of the modes
/// themselves.
class CrossSpectra {
 public:
  /// Both are frames × modes.
  CrossSpectra(const Sample& sample, const algebra::Dense& measured, const algebra::Dense& commanded)
      : modes_(measured.columns), cells_(modes_ * delay_channels) {
    // Cosines and then sines, with Hann's window and the difference.
    algebra::Dense transform(2 * delay_channels, delay_points + 1);
    for (std::size_t i = 0; i < delay_channels * delay_points; ++i) {
      const std::size_t channel = i / delay_points;
      const std::size_t frame = i % delay_points;
      const auto time = static_cast<double>(frame);
      const auto weight = std::polar(std::pow(std::sin(std::numbers::pi * (time + 0.5) / delay_points), 2),
                                     -radians_per_frame(channel) * time);
      for (const auto& [row, part] : {std::pair{channel, weight.real()}, {delay_channels + channel, weight.imag()}}) {
        transform(row, frame + 1) += part;
        transform(row, frame) -= part;
      }
    }
    std::size_t next = 0;
    for (const std::size_t first : sample.rows_within(0, measured.rows, 0, delay_points)) {
      if (first < next) continue;
      next = first + delay_points / 2;
      const auto spectrum = [&](const algebra::Dense& series) {
        return algebra::product(transform,
                                {std::span(series.values).subspan(first * modes_, transform.columns * modes_), modes_});
      };
      add(spectrum(measured).values, spectrum(commanded).values);
    }
  }

  [[nodiscard]] std::size_t count() const noexcept { return count_; }

  /// Modes × channels, of the pseudo open loop; each less its mean.
  [[nodiscard]] algebra::Dense logarithms(double lag, double scale) const {
    algebra::Dense result(modes_, delay_channels);
    const double whole = std::floor(lag);
    for (std::size_t channel = 0; channel < delay_channels; ++channel) {
      const double angle = -radians_per_frame(channel);
      const auto response =
          scale * (std::polar(1 + whole - lag, angle * whole) + std::polar(lag - whole, angle * (whole + 1)));
      for (std::size_t mode = 0; mode < modes_; ++mode) {
        const Cell& cell = cells_[channel * modes_ + mode];
        const double power = cell.measured + std::norm(response) * cell.commanded - 2 * (response * cell.cross).real();
        result(mode, channel) = std::log(std::max(power, DBL_MIN));
      }
    }
    for (std::size_t mode = 0; mode < modes_; ++mode) remove_mean(result.row(mode));
    return result;
  }

 private:
  struct Cell {
    double measured = 0;
    double commanded = 0;
    std::complex<double> cross;
  };

  void add(std::span<const double> measured, std::span<const double> commanded) {
    for (std::size_t i = 0; i < cells_.size(); ++i) {
      const std::complex<double> slope(measured[i], measured[cells_.size() + i]);
      const std::complex<double> command(commanded[i], commanded[cells_.size() + i]);
      cells_[i].measured += std::norm(slope);
      cells_[i].commanded += std::norm(command);
      cells_[i].cross += command * std::conj(slope);
    }
    ++count_;
  }

  std::size_t modes_;
  std::vector<Cell> cells_;  ///< Channels × modes.
  std::size_t count_ = 0;
};

/// Each mode counts by the ratio of its errors, so one with a vibration, which no shape fits, hardly counts.
double misfit_of_shapes(const algebra::Dense& logarithms, const algebra::Dense& shapes,
                        std::span<const double> squares) {
  const algebra::Dense overlaps = product(logarithms, transposed(shapes));
  double sum = 0;
  for (std::size_t mode = 0; mode < logarithms.rows; ++mode) {
    double least = HUGE_VAL;
    for (std::size_t shape = 0; shape < shapes.rows; ++shape)
      least = std::min(least, squares[shape] - 2 * overlaps(mode, shape));
    sum += std::log(std::max(least + algebra::dot(logarithms.row(mode), logarithms.row(mode)), DBL_MIN));
  }
  return sum / static_cast<double>(logarithms.rows);
}

// Differences of misfits. In simulated loops the turbulence's own departure from a power law was worth up to 0.6.
constexpr double clear_lead = 0.2;
constexpr double overwhelming_lead = 0.8;
constexpr double highest_usual_gain = 0.7;
constexpr double usual_scale = 1.45;  // A centroid's gain on the sky is within this factor.

DelayTrial best_trial(std::span<const DelayTrial> trials, const std::function<bool(const DelayTrial&)>& counts) {
  DelayTrial best{.misfit = HUGE_VAL};
  for (const DelayTrial& trial : trials) {
    // Most loops have whole frames.
    const auto cost = [](const DelayTrial& own) { return own.misfit + 0.3 * std::fmod(own.delay_frames, 1.0); };
    if (counts(trial) && cost(trial) < cost(best)) best = trial;
  }
  return best;
}

bool is_near(double scale, double other) {
  return std::abs(std::log(scale / other)) < std::log(usual_scale);
}

}  // namespace

DelayFindings judge_delays(std::span<const DelayTrial> trials, std::optional<double> stated,
                           std::optional<double> gain) {
  if (trials.empty()) return {};
  const auto is_allowed = [&](const DelayTrial& own) { return own.delay_frames == stated.value_or(own.delay_frames); };
  const auto is_far = [](const DelayTrial& one, double delay) { return std::abs(one.delay_frames - delay) >= 1; };
  const auto lead_of = [&](const DelayTrial& trial, auto is_rival) {
    return best_trial(trials, is_rival).misfit - trial.misfit;
  };
  // The two explanations: the matrix is right, with any delay; or it is far off, with the stated delay.
  const DelayTrial unscaled = best_trial(trials, [](const DelayTrial& own) { return own.scale == 1; });
  const DelayTrial scaled =
      best_trial(trials, [&](const DelayTrial& own) { return is_allowed(own) && (!gain || !is_near(own.scale, 1)); });
  const DelayTrial usual =
      best_trial(trials, [&](const DelayTrial& own) { return is_allowed(own) && is_near(own.scale, 1); });
  const double lead = std::min(unscaled.misfit, usual.misfit) - scaled.misfit;
  DelayFindings found;
  if (!gain || lead > (stated ? clear_lead : overwhelming_lead)) {
    if (gain || lead_of(scaled, [&](const DelayTrial& own) {
                  return is_allowed(own) && !is_near(own.scale, scaled.scale);
                }) > clear_lead / 2)
      found.scale = scaled.scale;
    if (!stated &&
        lead_of(scaled, [&](const DelayTrial& own) { return is_far(own, scaled.delay_frames); }) > clear_lead)
      found.delay_frames = scaled.delay_frames;
    found.confirms_scale = found.scale.has_value();
    return found;
  }
  found.confirms_scale = lead < -clear_lead / 2;
  bool is_in_doubt = false;
  if (!stated) {
    if (lead_of(unscaled, [&](const DelayTrial& own) { return own.scale == 1 && is_far(own, unscaled.delay_frames); }) >
        clear_lead)
      found.delay_frames = unscaled.delay_frames;
    is_in_doubt = lead > (*gain > highest_usual_gain ? -clear_lead : clear_lead);
  } else if (is_far(unscaled, *stated) && usual.misfit > unscaled.misfit + clear_lead) {
    is_in_doubt = lead > -clear_lead;
    if (!is_in_doubt) found.delay_frames = unscaled.delay_frames;
  }
  if (is_in_doubt) {
    found.doubt =
        fmt::format("the PSDs fit a delay of {:g} frames, or one of {:g} with {:.2g} times the interaction matrix",
                    unscaled.delay_frames, scaled.delay_frames, scaled.scale);
  }
  return found;
}

std::vector<DelayTrial> try_delays(const Sample& sample, const algebra::Dense& to_modes,
                                   const algebra::Dense& commands_to_modes, int shift, std::optional<double> stated) {
  const CrossSpectra spectra(sample, product(sample.slopes, transposed(to_modes)),
                             product(sample.commands, transposed(commands_to_modes)));
  if (spectra.count() < least_delay_transforms) return {};
  const algebra::Dense shapes = smooth_shapes();
  std::vector<double> squares(shapes.rows);
  for (std::size_t i = 0; i < shapes.rows; ++i) squares[i] = algebra::dot(shapes.row(i), shapes.row(i));
  std::vector<double> delays;
  for (std::uint32_t halves = 2; halves <= 2 * history_depth; ++halves) delays.push_back(halves / 2.0);
  if (stated) delays.push_back(*stated);
  std::vector<DelayTrial> trials;
  for (const double delay : delays) {
    for (int tenths = -16; tenths <= 16; ++tenths) {
      const double scale = std::exp(tenths / 10.0);
      trials.push_back({delay, scale, misfit_of_shapes(spectra.logarithms(delay - shift, scale), shapes, squares)});
    }
  }
  return trials;
}

}  // namespace tau0::analysis
