#include "rtc/tools/tuning/design.hpp"

#include <fmt/format.h>

#include "rtc/base/ranges.hpp"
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
/// A mode's aliasing may be this many times its estimate, or as many times less. Low orders have less of it.
constexpr double aliasing_doubt = 2.5;

double gain_at(std::size_t step) {
  return least_gain * std::pow(gain_step, step);
}

std::size_t best_step(std::span<const double> variances) {
  return static_cast<std::size_t>(std::ranges::min_element(variances) - variances.begin());
}

double total_at(const algebra::Dense& variances, std::span<const std::size_t> steps) {
  double total = 0;
  for (std::size_t mode = 0; mode < steps.size(); ++mode) total += variances(mode, steps[mode]);
  return total;
}

LoopResponse response_with(const Dynamics& in_force, const std::optional<Filter>& filter) {
  return LoopResponse({filter.value_or(in_force.filter), in_force.delay_frames});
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
                   std::vector<SpectralLine> vibrations, TunableLaw law, DesignLimits limits)
    : law_(std::move(law)),
      limits_(limits),
      rate_hz_(open_loop.rate_hz()),
      independent_count_(open_loop.independent_count()),
      aliasing_(std::move(aliasing)),
      vibrations_(std::move(vibrations)) {
  law_.matrix_gains.resize(law_.trims.size(), 1);
  law_.weights.resize(law_.trims.size(), 1);
  vibrations_.resize(std::min(vibrations_.size(), most_vibrations));
  for (std::size_t mode = 0; mode < law_.trims.size(); ++mode) {
    if (law_.trims[mode] > 0) add_mode(open_loop, mode);
  }
}

void Designer::add_mode(const analysis::Spectra& open_loop, std::size_t mode) {
  const auto found = std::ranges::find(groups_, law_.dynamics[mode], &Group::dynamics);
  Group& group = found != groups_.end() ? *found : groups_.emplace_back(Group{.dynamics = law_.dynamics[mode]});
  group.modes.push_back(mode);
  group.power.columns = open_loop.channels() + vibrations_.size() + 1;
  group.power.resize_rows(group.modes.size());
  const std::span<double> power = group.power.row(group.modes.size() - 1);
  noise_ += power.back() = noise_variance(open_loop, mode);
  std::ranges::copy(open_loop.power.row(mode), power.begin());
  for (std::size_t column = open_loop.channels(); const SpectralLine& line : vibrations_) {
    const auto channels = power.subspan(line.channel - 1, 3);
    const double all = channels[0] + channels[1] + channels[2];
    const double excess = std::min(excess_of(open_loop, mode, line), all);
    if (excess > 0) std::ranges::fill(channels, (all - excess) / 3);
    power[column++] = excess;
  }
}

// Fills in the rejection for each column of a group's power, and returns the margin.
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

// Gain steps × the columns of its power. The steps end before the first that lacks the margin, so that a fall in
// optical gain, or a gain ramp, stays within it too.
algebra::Dense Designer::rejections(const Group& group, const std::optional<Filter>& filter) const {
  const LoopResponse response = response_with(group.dynamics, filter);
  algebra::Dense left(gain_steps, group.power.columns);
  std::size_t steps = 0;
  while (steps < gain_steps && reject(response, gain_at(steps), left.row(steps)) >= limits_.margin) ++steps;
  left.resize_rows(steps);
  return left;
}

// Modes × all gain steps: infinite where a step lacks the margin, and 0 for a mode that is not tuned.
algebra::Dense Designer::variances(const std::optional<Filter>& filter) const {
  algebra::Dense table(law_.trims.size(), gain_steps);
  for (const Group& group : groups_) {
    const algebra::Dense left = rejections(group, filter);
    const algebra::Dense own =
        left.empty() ? algebra::Dense() : algebra::product(group.power, algebra::transposed(left));
    for (std::size_t row = 0; const std::size_t mode : group.modes) {
      const double trim_steps = std::log(law_.recovery * std::max(law_.trims[mode], 1.0)) / std::log(gain_step);
      for (std::size_t step = 0; step < gain_steps; ++step)
        table(mode, step) =
            static_cast<double>(step + 1) + trim_steps <= static_cast<double>(left.rows) ? own(row, step) : HUGE_VAL;
      ++row;
    }
  }
  return table;
}

std::size_t Designer::common_step(const algebra::Dense& variances, std::size_t mode) const {
  std::vector<std::size_t> steps;
  for (std::size_t near = mode - std::min(mode, neighbours); near <= mode + neighbours && near < variances.rows;
       ++near) {
    if (law_.trims[near] > 0) steps.push_back(best_step(variances.row(near)));
  }
  return median(std::move(steps));
}

Designer::Steps Designer::single_steps(const algebra::Dense& variances) const {
  const Steps below = mapped(law_.matrix_gains, [](double gain) {
    return static_cast<std::size_t>(std::lround(-std::log(std::clamp(gain, 1e-3, 1.0)) / std::log(gain_step)));
  });
  const auto steps_at = [&](std::size_t top) {
    return mapped(below, [&](std::size_t own) { return top - std::min(top, own); });
  };
  algebra::Dense weighted = variances;
  for (std::size_t mode = 0; mode < weighted.rows; ++mode) algebra::scale(weighted.row(mode), law_.weights[mode]);
  return steps_at(
      best_step(mapped(indices_below(gain_steps), [&](std::size_t top) { return total_at(weighted, steps_at(top)); })));
}

// A few seconds of telemetry leave a sampling error in each mode's best gain, which later turbulence does not share. So
// a mode takes the median of its neighbours' gains, unless its own does significantly better.
Designer::Steps Designer::smoothed_steps(const std::optional<Filter>& filter) const {
  const algebra::Dense table = variances(filter);
  Steps steps(table.rows);
  for (const Group& group : groups_) {
    const algebra::Dense left = rejections(group, filter);
    for (std::size_t row = 0; const std::size_t mode : group.modes) {
      const auto by_step = table.row(mode);
      const std::size_t own = best_step(by_step);
      std::size_t common = common_step(table, mode);
      while (common > own && !std::isfinite(by_step[common])) --common;
      double squares = 0;
      for (std::size_t channel = 0; channel < aliasing_.size(); ++channel)
        squares += std::pow(group.power(row, channel) * (left(common, channel) - left(own, channel)), 2);
      const bool is_clear = by_step[common] - by_step[own] > clear_lead * std::sqrt(squares / independent_count_);
      steps[mode] = is_clear ? own : common;
      ++row;
    }
  }
  return steps;
}

// A mode leaves the single gain only as far as that pays with any aliasing that it may have. So an error in that
// estimate cannot make the modal gains the worse of the two.
Designer::Steps Designer::modal_steps(const std::optional<Filter>& filter) const {
  Steps steps = single_steps(variances(filter));
  if (law_.takes_one_gain) return steps;
  const auto with_aliasing = [&](double factor) {
    Designer other = *this;
    algebra::scale(other.aliasing_, factor);
    return other.smoothed_steps(filter);
  };
  const Steps with_most = with_aliasing(aliasing_doubt);
  const Steps with_least = with_aliasing(1 / aliasing_doubt);
  for (std::size_t mode = 0; mode < steps.size(); ++mode) {
    const auto [low, high] = std::minmax(with_most[mode], with_least[mode]);
    steps[mode] = std::clamp(steps[mode], low, high);
  }
  return steps;
}

Design Designer::assess_steps(const std::optional<Filter>& filter, const Steps& steps) const {
  return assess(filter, mapped(indices_below(steps.size()),
                               [&](std::size_t mode) { return law_.trims[mode] > 0 ? gain_at(steps[mode]) : 0; }));
}

Design Designer::with_best_gains(std::optional<Filter> filter, std::vector<Notch> notches) const {
  const algebra::Dense table = variances(filter);
  const Steps steps = law_.takes_one_gain ? single_steps(table)
                                          : mapped(indices_below(table.rows),
                                                   [&](std::size_t mode) { return best_step(table.row(mode)); });
  return {std::move(filter), std::move(notches), mapped(steps, gain_at), total_at(table, steps)};
}

// Tries all shapes for one of the notches, each with its own best gains.
Design Designer::with_best_shape(const Filter& plain, std::vector<Notch> notches, std::size_t which) const {
  Design best{.notches = notches, .variance = HUGE_VAL};
  const auto& [in_force, delay_frames] = groups_.front().dynamics;
  for (const Notch& shape : notch_shapes(notches[which].cycles, delay_frames)) {
    notches[which] = shape;
    Filter filter = plain;
    for (const Notch& notch : notches) filter = filter.with(notch);
    filter = filter.rounded();
    if (!LoopResponse({filter, delay_frames}).is_well_conditioned()) continue;
    Design design = with_best_gains(filter, notches);
    if (!(design.variance < best.variance)) continue;
    if (!limits_.has_history ||
        switching_transient(in_force, filter, std::ranges::max(design.gains), delay_frames) < most_transient)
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
  const LoopResponse response = response_with(law_.dynamics[line.stream], design.filter);
  return 10 * std::log10(response.rejection(design.gains[line.stream], line.frequency_hz.value / rate_hz_));
}

Design Designer::assess(const std::optional<Filter>& filter, std::vector<double> gains) const {
  Design design{.filter = filter, .gains = std::move(gains), .margin = HUGE_VAL};
  for (const Group& group : groups_) {
    const LoopResponse response = response_with(group.dynamics, filter);
    std::vector<double> left(group.power.columns);
    for (std::size_t row = 0; const std::size_t mode : group.modes) {
      const double margin = reject(response, design.gains[mode], left);
      design.margin = std::min(design.margin, design.gains[mode] == 0 ? 1 : margin);
      design.variance += algebra::dot(left, group.power.row(row));
      design.measured -= left.back() * group.power.row(row++).back();
    }
  }
  if (design.margin == 0) design.variance = HUGE_VAL;
  design.measured += design.variance;
  return design;
}

Design Designer::assess_in_force() const {
  std::vector<double> gains(law_.gains.size());
  std::ranges::transform(law_.gains, law_.trims, gains.begin(),
                         [](double gain, double trim) { return trim > 0 ? gain / trim : 0; });
  return assess({}, std::move(gains));
}

double Designer::expected_ratio(const Design& design) const {
  std::vector<double> gains(law_.gains.size());
  std::ranges::transform(design.gains, law_.trims, gains.begin(), std::multiplies());
  return assess(design.filter, std::move(gains)).measured / assess({}, law_.gains).measured;
}

Filter Designer::integrator() const {
  return Filter::integrator(groups_.front().dynamics.filter.leak()).rounded();
}

Design Designer::with_best_notches() const {
  Design best = with_best_gains(integrator());
  for (const SpectralLine& line : vibrations_) {
    if (best.notches.size() == limits_.notches) break;
    Design notched = with_notch(integrator(), best.notches, line);
    if (is_clearly_better(notched, best)) best = std::move(notched);
  }
  return best;
}

// `shape` has the filter and the notches of the best design, and `plain` is the filter of the single gain.
Proposal Designer::proposal_with(const Design& shape, const std::optional<Filter>& plain) const {
  const algebra::Dense table = variances(plain);
  const Steps steps = single_steps(table);
  Proposal proposal{assess_steps(shape.filter, modal_steps(shape.filter)), assess_steps(plain, steps)};
  proposal.best.notches = shape.notches;
  if (proposal.single.variance < proposal.best.variance) proposal.best = proposal.single;
  const Steps higher = mapped(steps, [](std::size_t step) { return std::min(step + 1, gain_steps - 1); });
  proposal.is_held_by_margin = !std::isfinite(total_at(table, higher));
  return proposal;
}

Proposal Designer::propose_with_full_margin() const {
  Design best = with_best_gains({});
  const bool suits_a_gain = std::isfinite(best.variance);
  if (limits_.notches > 0) {
    if (Design fresh = with_best_notches(); is_clearly_better(fresh, best)) best = std::move(fresh);
  }
  if (!std::isfinite(best.variance)) {
    throw InputError(
        fmt::format("not even a gain of {} has a margin of {}, with this filter and a delay of {:g} frames", least_gain,
                    limits_.margin, law_.delay_frames()),
        "lower --margin, or check the delay, the mirrors' filters, and the gains of the mirrors and the blocks");
  }
  return proposal_with(best, suits_a_gain ? std::nullopt : best.filter);
}

// Nothing if another filter is in force, and must stay.
std::optional<Proposal> Designer::propose_integrator(double margin) const {
  const bool has_integrators = std::ranges::all_of(groups_, [](const Group& group) {
    return group.dynamics.filter.numerator.size() == 1 && group.dynamics.filter.denominator.size() == 2;
  });
  if (!has_integrators && limits_.notches == 0) return std::nullopt;
  const std::optional<Filter> filter = has_integrators ? std::nullopt : std::optional(integrator());
  Designer bolder = *this;
  const double in_force = assess({}, law_.gains).margin;
  bolder.limits_.margin = has_integrators && in_force >= least_margin ? std::min(margin, in_force) : margin;
  return bolder.proposal_with({.filter = filter}, filter);
}

// In a fast wind, the best integrator has less than the usual margin. A notch never gets less: its phase is far more
// sensitive to an error in the delay.
Proposal Designer::propose() const {
  Proposal proposal = propose_with_full_margin();
  const auto bold = limits_.integrator_margin ? propose_integrator(*limits_.integrator_margin) : std::nullopt;
  if (!bold || !(bold->single.variance < proposal.single.variance)) return proposal;
  return {bold->best.variance < proposal.best.variance ? bold->best : proposal.best, bold->single,
          bold->is_held_by_margin};
}

}  // namespace tau0::tuning
