#include "rtc/tools/tuning/design.hpp"

#include <fmt/core.h>

#include "rtc/base/statistics.hpp"

namespace tau0::tuning {
namespace {

using analysis::least_gain;

constexpr double gain_step = 1.04;
constexpr std::size_t gain_steps = 118;  // Up to 2.
constexpr double least_benefit = 0.02;   // Of the residual without noise, to be worth a change.
constexpr double most_transient = 3;
constexpr std::size_t most_vibrations = 8;
constexpr double line_drift = 3e-4;    // In cycles per frame: how far a notch is to reach beyond its line.
constexpr std::size_t neighbours = 8;  // On either side of a mode.
constexpr double clear_lead = 1.5;     // In standard errors of the improvement, which are 3 of the gain itself.

double gain_at(std::size_t step) {
  return least_gain * std::pow(gain_step, step);
}

std::size_t best_step(std::span<const double> variances) {
  return static_cast<std::size_t>(std::ranges::min_element(variances) - variances.begin());
}

double best_single_gain(const algebra::Dense& variances) {
  std::vector<double> sums(variances.columns);
  for (std::size_t at = 0; at < variances.values.size(); ++at) sums[at % sums.size()] += variances.values[at];
  return gain_at(best_step(sums));
}

std::vector<Notch> notch_shapes(double cycles, double delay_frames) {
  constexpr double lead_step = std::numbers::pi / 8;
  std::vector<Notch> shapes;
  for (const double damping : {0.001, 0.002, 0.004, 0.008}) {
    for (const double strength : {0.0075, 0.015, 0.03, 0.06, 0.12, 0.24}) {
      // At a low gain the loop lags by its delay. At a high one, and below its bandwidth, by a quarter turn less.
      for (int step = -5; step <= 2; ++step)
        shapes.emplace_back(
            Notch{cycles, damping, strength, 2 * std::numbers::pi * cycles * delay_frames + step * lead_step});
    }
  }
  return shapes;
}

}  // namespace

Designer::Designer(const analysis::Spectra& open_loop, std::vector<double> aliasing,
                   std::vector<SpectralLine> vibrations, DesignLimits limits)
    : limits_(std::move(limits)),
      rate_hz_(open_loop.rate_hz()),
      independent_count_(open_loop.independent_count()),
      aliasing_(std::move(aliasing)),
      vibrations_(std::move(vibrations)) {
  vibrations_.resize(std::min(vibrations_.size(), most_vibrations));
  power_ = algebra::Dense(open_loop.power.rows, open_loop.channels() + vibrations_.size() + 1);
  for (std::size_t mode = 0; mode < power_.rows; ++mode) {
    noise_ += power_.row(mode).back() = noise_variance(open_loop, mode);
    std::ranges::copy(open_loop.power.row(mode), power_.row(mode).begin());
    for (std::size_t column = open_loop.channels(); const SpectralLine& line : vibrations_) {
      const auto channels = power_.row(mode).subspan(line.channel - 1, 3);
      const double all = channels[0] + channels[1] + channels[2];
      const double excess = std::min(excess_of(open_loop, mode, line), all);
      if (excess > 0) std::ranges::fill(channels, (all - excess) / 3);
      power_(mode, column++) = excess;
    }
  }
}

// Fills in the rejection for each column of `power_`, and returns the margin.
double Designer::reject(const LoopResponse& response, double gain, std::span<double> left) const {
  const std::size_t channels = aliasing_.size();
  for (std::size_t column = channels; const SpectralLine& line : vibrations_) {
    const double reach = line_drift + (line.width_hz + 2 * line.frequency_hz.error) / rate_hz_;
    double sum = 0;
    for (int step = -2; step <= 2; ++step)
      sum += response.rejection(gain, line.frequency_hz.value / rate_hz_ + 0.4 * step * reach);
    left[column++] = sum / 5;
  }
  left.back() = response.injection(gain, aliasing_);
  return response.reject(gain, left.first(channels));
}

// Gain steps × the columns of `power_`. The steps end before the first that lacks the margin, so that a fall in optical
// gain, or a gain ramp, stays within it too.
algebra::Dense Designer::rejections(const Filter& filter) const {
  const LoopResponse response({filter, limits_.delay_frames});
  algebra::Dense left(gain_steps, power_.columns);
  std::size_t steps = 0;
  while (steps < gain_steps && reject(response, gain_at(steps), left.row(steps)) >= limits_.margin) ++steps;
  left.resize_rows(steps);
  return left;
}

// Modes × those steps.
algebra::Dense Designer::variances(const Filter& filter) const {
  const algebra::Dense left = rejections(filter);
  return left.rows == 0 ? algebra::Dense() : algebra::product(power_, algebra::transposed(left));
}

// A few seconds of telemetry leave a sampling error in each mode's best gain, which later turbulence does not share. So
// a mode takes the median of its neighbours' gains, unless its own does significantly better.
std::vector<double> Designer::smoothed_gains(const Filter& filter) const {
  const algebra::Dense left = rejections(filter);
  const algebra::Dense table = variances(filter);
  std::vector<std::size_t> steps(table.rows);
  for (std::size_t mode = 0; mode < table.rows; ++mode) steps[mode] = best_step(table.row(mode));
  std::vector<double> gains(table.rows);
  for (std::size_t mode = 0; mode < table.rows; ++mode) {
    const auto near = std::span(steps)
                          .first(std::min(mode + neighbours + 1, steps.size()))
                          .subspan(mode - std::min(mode, neighbours));
    const auto common = median<std::size_t>({near.begin(), near.end()});
    const auto by_step = table.row(mode);
    const std::size_t own = steps[mode];
    double squares = 0;
    for (std::size_t channel = 0; channel < aliasing_.size(); ++channel)
      squares += std::pow(power_(mode, channel) * (left(common, channel) - left(own, channel)), 2);
    const bool is_clear = by_step[common] - by_step[own] > clear_lead * std::sqrt(squares / independent_count_);
    gains[mode] = gain_at(is_clear ? own : common);
  }
  return gains;
}

Design Designer::with_best_gains(Filter filter, std::vector<Notch> notches) const {
  const algebra::Dense table = variances(filter);
  Design design{std::move(filter), std::move(notches)};
  design.variance = table.empty() ? HUGE_VAL : 0;
  for (std::size_t mode = 0; mode < table.rows; ++mode) {
    const std::size_t step = best_step(table.row(mode));
    design.gains.push_back(gain_at(step));
    design.variance += table(mode, step);
  }
  return design;
}

// Tries all shapes for one of the notches, each with its own best gains.
Design Designer::with_best_shape(const Filter& plain, std::vector<Notch> notches, std::size_t which) const {
  Design best{.notches = notches, .variance = HUGE_VAL};
  for (const Notch& shape : notch_shapes(notches[which].cycles, limits_.delay_frames)) {
    notches[which] = shape;
    Filter filter = plain;
    for (const Notch& notch : notches) filter = filter.with(notch);
    filter = filter.rounded();
    if (!LoopResponse({filter, limits_.delay_frames}).is_well_conditioned()) continue;
    Design design = with_best_gains(std::move(filter), notches);
    if (!(design.variance < best.variance)) continue;
    const auto& past = limits_.filter_with_history;
    if (!past || switching_transient(*past, design.filter, std::ranges::max(design.gains), limits_.delay_frames) <
                     most_transient)
      best = std::move(design);
  }
  return best;
}

// The notches share one margin, so those that came first may have to give way.
Design Designer::with_notch(const Filter& plain, std::vector<Notch> notches, const SpectralLine& line) const {
  const std::size_t added = notches.size();
  notches.emplace_back(Notch{.cycles = line.frequency_hz.value / rate_hz_});
  Design design = with_best_shape(plain, std::move(notches), added);
  for (std::size_t step = 0; added > 0 && step <= added && std::isfinite(design.variance); ++step)
    design = with_best_shape(plain, design.notches, step);
  return design;
}

bool Designer::is_clearly_better(const Design& design, const Design& than) const {
  if (!std::isfinite(than.variance)) return std::isfinite(design.variance);
  return than.variance - design.variance > least_benefit * std::max(than.variance - noise_, 0.05 * noise_);
}

bool Designer::has_new_notch(const Design& design, const SpectralLine& line) const {
  return std::ranges::count(design.notches, line.frequency_hz.value / rate_hz_, &Notch::cycles) > 0;
}

double Designer::rejection_db(const Design& design, const SpectralLine& line) const {
  const LoopResponse response({design.filter, limits_.delay_frames});
  return 10 * std::log10(response.rejection(design.gains[line.stream], line.frequency_hz.value / rate_hz_));
}

Design Designer::assess(const Filter& filter, std::vector<double> gains) const {
  const LoopResponse response({filter, limits_.delay_frames});
  Design design{.filter = filter, .gains = std::move(gains), .margin = HUGE_VAL};
  std::vector<double> left(power_.columns);
  for (std::size_t mode = 0; mode < design.gains.size(); ++mode) {
    const double margin = reject(response, design.gains[mode], left);
    design.margin = std::min(design.margin, design.gains[mode] == 0 ? 1 : margin);
    design.variance += algebra::dot(left, power_.row(mode));
    design.measured -= left.back() * power_.row(mode).back();
  }
  if (design.margin == 0) design.variance = HUGE_VAL;
  design.measured += design.variance;
  return design;
}

Proposal Designer::propose(const Filter& in_force) const {
  const Filter integrator = Filter::integrator(in_force.leak()).rounded();
  Design fresh = with_best_gains(integrator);
  for (const SpectralLine& line : vibrations_) {
    if (fresh.notches.size() == limits_.notches) break;
    Design notched = with_notch(integrator, fresh.notches, line);
    if (is_clearly_better(notched, fresh)) fresh = std::move(notched);
  }
  Design best = with_best_gains(in_force);
  const Filter plain = std::isfinite(best.variance) ? in_force : fresh.filter;
  if (limits_.notches > 0 && is_clearly_better(fresh, best)) best = std::move(fresh);
  if (!std::isfinite(best.variance)) {
    throw InputError(
        fmt::format("not even a gain of {} has a margin of {}, with this filter and a delay of {:g} frames", least_gain,
                    limits_.margin, limits_.delay_frames),
        "lower --margin, or check the delay and the mirrors' filters");
  }
  Design smoothed = assess(best.filter, smoothed_gains(best.filter));
  smoothed.notches = std::move(best.notches);
  Design single = assess(plain, std::vector<double>(power_.rows, best_single_gain(variances(plain))));
  return {std::move(smoothed), std::move(single)};
}

Parameters with_design(const analysis::Loop& loop, const analysis::Modes& modes, const analysis::ModalLaw& law,
                       const Design& design, double optical_gain) {
  const System& system = loop.system;
  Parameters parameters = *loop.parameters;
  parameters.gain = analysis::rounded(std::ranges::max(design.gains) / optical_gain);
  std::vector<double> relative_gains = design.gains;
  for (double& share : relative_gains) share /= parameters.gain * optical_gain;
  auto matrix = std::make_shared<Matrix>(system.actuator_count(), system.slope_count());
  std::ranges::transform(
      with_relative_gains(analysis::matrix_in_force(system, parameters), modes, relative_gains).values,
      matrix->stored().begin(), [](double value) { return static_cast<float>(value); });
  // Rounding would leave a trace in the rows of a dead actuator, or of a mirror that only takes an offload.
  const std::size_t slopes = system.slope_count();
  for (std::size_t m = 0; m < system.mirrors.size(); ++m) {
    for (std::size_t a = system.first_actuator(m); a < system.first_actuator(m + 1); ++a) {
      const bool has_piston = system.mirrors[m].removes_piston && std::ranges::count(law.mirrors, m) > 0;
      if (analysis::is_zero_row(*parameters.matrix, a) && !has_piston)
        std::ranges::fill(matrix->stored().subspan(a * slopes, slopes), 0);
    }
  }
  parameters.matrix = std::move(matrix);
  if (design.filter == law.dynamics.front().filter) return parameters;

  parameters.laws.resize(system.mirrors.size());
  for (std::size_t m = 0; m < system.mirrors.size(); ++m) {
    const Filter filter =
        std::ranges::count(law.mirrors, m) > 0 ? design.filter : Filter::of(parameters.laws[m], parameters.leak);
    parameters.laws[m].numerator = {filter.numerator.begin(), filter.numerator.end()};
    parameters.laws[m].denominator = {filter.denominator.begin(), filter.denominator.end()};
  }
  parameters.leak = 0;
  return parameters;
}

}  // namespace tau0::tuning
