#include "rtc/tools/analysis/law_fit.hpp"

#include <cfloat>
#include <cmath>

#include "rtc/base/memory_check.hpp"
#include "rtc/base/ranges.hpp"
#include "rtc/base/statistics.hpp"

namespace tau0::analysis {
namespace {

constexpr std::size_t most_law_order = 5;  // An integrator with two notches.
constexpr std::size_t searched_outputs = 24;
constexpr std::size_t least_law_rows = 50;
constexpr auto shift_reach = static_cast<std::size_t>(most_shift_frames);
constexpr std::size_t rows_before = shift_reach + most_law_order;
constexpr std::size_t input_lags = shift_reach + rows_before;

/// One output's covariances: of its step, of its past values, and of its inputs from the future to the past.
class LagCovariances {
 public:
  LagCovariances(std::span<const double> x, std::span<const double> u, std::vector<std::size_t> rows) {
    // A command at its limit has been clipped.
    const auto extremes = std::ranges::minmax(picked(x, rows));
    std::erase_if(rows, [&](std::size_t row) { return x[row] == extremes.min || x[row] == extremes.max; });
    count_ = static_cast<double>(rows.size());
    if (rows.size() < least_law_rows / 2) return;
    algebra::Dense lags(rows.size(), 1 + most_law_order + input_lags);
    for (std::size_t i = 0; i < rows.size(); ++i) {
      lags(i, 0) = x[rows[i]] - x[rows[i] - 1];
      for (std::size_t lag = 1; lag <= most_law_order; ++lag) lags(i, lag) = x[rows[i] - lag];
      for (std::size_t lag = 0; lag < input_lags; ++lag)
        lags(i, 1 + most_law_order + lag) = u[rows[i] + shift_reach - lag];
    }
    sums_ = gram(centred_rows(lags, indices_below(rows.size()), &means_));
  }

  [[nodiscard]] OutputFit fit(int shift, std::size_t order, bool has_inputs = true) const {
    if (sums_.empty()) return {};
    std::vector<std::size_t> used(order);
    std::iota(used.begin(), used.end(), 1);
    for (std::size_t i = 0; has_inputs && i < order; ++i)
      used.push_back(1 + most_law_order + static_cast<std::size_t>(most_shift_frames + shift) + i);
    algebra::Dense normal(used.size(), used.size());
    algebra::Dense weights(1, used.size());
    for (std::size_t i = 0; i < used.size(); ++i) {
      weights(0, i) = sums_(0, used[i]);
      for (std::size_t j = 0; j <= i; ++j) normal(i, j) = sums_(used[i], used[j]);
    }
    const std::vector<double> cross = weights.values;
    if (!(sums_(0, 0) > 0) || !divide_by_positive(weights, std::move(normal))) return {};
    const auto middle = weights.values.begin() + static_cast<std::ptrdiff_t>(order);
    OutputFit found{{weights.values.begin(), middle},
                    {middle, weights.values.end()},
                    means_[0] - algebra::dot(weights.values, picked(means_, used)),
                    std::sqrt(sums_(0, 0) / count_),
                    std::abs(1 - algebra::dot(weights.values, cross) / sums_(0, 0))};
    found.feedback[0] += 1;
    return found;
  }

 private:
  double count_ = 0;
  std::vector<double> means_;
  algebra::Dense sums_;
};

/// Of these series, which are rows.
std::vector<std::size_t> moving_series(const algebra::Dense& series, std::span<const std::size_t> rows) {
  std::vector<std::size_t> moving = indices_below(series.rows);
  std::erase_if(moving, [&](std::size_t output) {
    return std::ranges::all_of(rows,
                               [&](std::size_t frame) { return series(output, frame) == series(output, rows[0]); });
  });
  return moving;
}

struct LawForm {
  std::vector<std::size_t> rows;
  int shift = 0;
  std::size_t order = 1;
  double misfit = 1;
  bool is_related = false;
};

LawForm best_form(const algebra::Dense& x, const algebra::Dense& u, std::vector<std::size_t> rows) {
  constexpr double exact_filter_misfit = 1e-4;
  LawForm best{std::move(rows)};
  if (best.rows.size() < least_law_rows) return best;
  const auto outputs = mapped(spread(moving_series(x, best.rows), searched_outputs), [&](std::size_t output) {
    return LagCovariances(x.row(output), u.row(output), best.rows);
  });
  for (std::size_t order = 1; !outputs.empty() && order <= most_law_order && best.misfit > exact_misfit; ++order) {
    // A long filter also describes how the later slopes follow the commands, though never exactly.
    double bound = order == 1 ? 1 : std::min(exact_filter_misfit, 0.01 * best.misfit);
    for (int shift = -most_shift_frames; shift <= most_shift_frames; ++shift) {
      const double misfit = median(mapped(outputs, [&](const auto& own) { return own.fit(shift, order).misfit; }));
      if (!(misfit < bound)) continue;
      best.misfit = bound = misfit;
      best.shift = shift;
      best.order = order;
    }
  }
  constexpr double related_share = 0.85;
  best.is_related = best.misfit < exact_filter_misfit ||
                    (!outputs.empty() && median(mapped(outputs, [&](const auto& own) {
                                           return own.fit(best.shift, most_law_order).misfit /
                                                  (own.fit(best.shift, most_law_order, false).misfit + DBL_MIN);
                                         })) < related_share);
  return best;
}

std::vector<std::size_t> moved_rows(std::vector<std::size_t> rows, int by) {
  for (std::size_t& row : rows) row = static_cast<std::size_t>(static_cast<std::ptrdiff_t>(row) + by);
  return rows;
}

/// Least squares on the centred slopes of some rows.
class SlopeRegression {
 public:
  SlopeRegression(const Sample& sample, std::span<const std::size_t> rows)
      : slopes_(centred_rows(sample.slopes, rows)), normal_(gram(slopes_)) {
    // Some slopes are constant, and those of a simulation without noise depend on each other.
    double trace = 0;
    for (std::size_t i = 0; i < normal_.rows; ++i) trace += normal_(i, i);
    for (std::size_t i = 0; i < normal_.rows; ++i) normal_(i, i) += 1e-11 * trace / static_cast<double>(normal_.rows);
  }

  /// Series × slopes, for series that are rows; zeros if the slopes are constant.
  [[nodiscard]] algebra::Dense weights(const algebra::Dense& series) const {
    algebra::Dense found = product(series, slopes_);
    return divide_by_positive(found, normal_) ? found : algebra::Dense(found.rows, found.columns);
  }

  [[nodiscard]] algebra::Dense residuals(algebra::Dense series) const {
    add_product(series, weights(series), transposed(slopes_), -1);
    return series;
  }

 private:
  algebra::Dense slopes_, normal_;
};

}  // namespace

std::vector<std::size_t> spread(const std::vector<std::size_t>& indices, std::size_t most) {
  const std::size_t count = std::min(most, indices.size());
  return mapped(indices_below(count),
                [&](std::size_t i) { return indices[(2 * i + 1) * indices.size() / (2 * count)]; });
}

double LawFit::typical(const std::function<double(const OutputFit&)>& figure) const {
  std::vector<double> figures;
  for (const OutputFit& output : outputs) {
    if (!output.inputs.empty()) figures.push_back(figure(output));
  }
  return median(figures);
}

LawFit fit_law(const Sample& sample, algebra::Dense matrix, algebra::Dense to_outputs) {
  const algebra::Dense u = product(matrix, transposed(sample.slopes));
  const algebra::Dense x =
      to_outputs.empty() ? transpose(sample.commands) : product(to_outputs, transposed(sample.commands));
  // The gain may rise on a ramp, or be changed, in a part of the sample.
  const std::size_t end = sample.slopes.rows;
  LawForm best;
  for (const auto& [from, to] : {std::pair{end / 2, end}, {0, end / 2}, {end - end / 4, end}, {end / 8, end / 4}}) {
    if (best.misfit <= exact_misfit) break;
    LawForm form = best_form(x, u, sample.rows_within(from, to, rows_before, shift_reach));
    if (form.misfit < (best.rows.empty() ? 1 : 0.5) * best.misfit) best = std::move(form);
  }
  LawFit fit{std::move(matrix), std::move(to_outputs), best.shift, best.misfit, {}, best.is_related};
  for (std::size_t output = 0; !best.rows.empty() && output < x.rows; ++output)
    fit.outputs.push_back(LagCovariances(x.row(output), u.row(output), best.rows).fit(best.shift, best.order));
  return fit;
}

namespace {

LawFit fit_matrix_to(const Sample& sample, const std::vector<std::size_t>& rows) {
  const std::size_t slopes = sample.slopes.columns;
  require_memory(sizeof(double) * static_cast<double>(slopes * (2 * slopes + rows.size())),
                 "fitting the control matrix", "give it, with --control-matrix FILE");
  const SlopeRegression regression(sample, rows);
  const auto commands_at = [&](int shift) { return transpose(centred_rows(sample.commands, moved_rows(rows, shift))); };

  // With the slopes' part taken out of both, a command is its predecessor times the integrator's retention.
  const std::vector<std::size_t> chosen = spread(moving_series(transpose(sample.commands), rows), searched_outputs);
  if (chosen.empty()) return {};
  const algebra::Dense few = select_columns(sample.commands, chosen);
  algebra::Dense series(0, rows.size());
  for (int shift = -most_shift_frames - 1; shift <= most_shift_frames; ++shift)
    series.append_rows(transpose(centred_rows(few, moved_rows(rows, shift))));
  series = regression.residuals(std::move(series));
  double least = HUGE_VAL;
  double retention = 1;
  int best_shift = 0;
  for (int shift = -most_shift_frames; shift <= most_shift_frames; ++shift) {
    std::vector<double> retentions;
    std::vector<double> left;
    for (std::size_t i = 0; i < chosen.size(); ++i) {
      const std::size_t row = static_cast<std::size_t>(shift + most_shift_frames) * chosen.size() + i;
      const auto before = series.row(row);
      const auto now = series.row(row + chosen.size());
      retentions.push_back(algebra::dot(now, before) / (algebra::dot(before, before) + DBL_MIN));
      left.push_back(algebra::dot(now, now) - retentions.back() * algebra::dot(now, before));
    }
    if (!(median(left) < least)) continue;
    least = median(left);
    retention = median(retentions);
    best_shift = shift;
  }

  algebra::Dense steps = commands_at(best_shift);
  std::ranges::transform(steps.values, commands_at(best_shift - 1).values, steps.values.begin(),
                         [&](double now, double before) { return now - retention * before; });
  LawFit fit = fit_law(sample, regression.weights(steps));
  // So many weights would explain a share of anything.
  fit.misfit = std::min(fit.misfit / (1 - static_cast<double>(slopes) / static_cast<double>(rows.size())), 1.0);
  return fit;
}

/// Those of the rows after which no actuator is at its limit, as far as the extremes tell.
std::vector<std::size_t> unclipped_rows(const Sample& sample, std::vector<std::size_t> rows) {
  const algebra::Dense series = transpose(sample.commands);
  std::vector<bool> is_clipped(series.columns);
  for (const std::size_t actuator : moving_series(series, rows)) {
    const auto x = series.row(actuator);
    const auto [lowest, highest] = std::ranges::minmax(picked(x, rows));
    for (const std::size_t row : rows) {
      if (x[row] == x[row + 1] && (x[row] == lowest || x[row] == highest)) is_clipped[row] = is_clipped[row + 1] = true;
    }
  }
  std::erase_if(rows, [&](std::size_t row) { return is_clipped[row]; });
  return rows;
}

}  // namespace

LawFit fit_law_and_matrix(const Sample& sample) {
  const std::size_t end = sample.slopes.rows;
  const std::size_t needed = sample.slopes.columns + sample.slopes.columns / 4 + least_law_rows;
  LawFit best;
  for (const auto& [from, to] : {std::pair{end / 2, end}, {end / 8, end / 2}, {0, end}}) {
    const std::vector<std::size_t> rows = sample.rows_within(from, to, shift_reach + 1, shift_reach);
    if (rows.size() < needed || best.misfit <= exact_misfit) continue;
    const std::vector<std::size_t> linear = unclipped_rows(sample, rows);
    LawFit fit = fit_matrix_to(sample, linear.size() < needed ? rows : linear);
    if (fit.misfit < best.misfit) best = std::move(fit);
  }
  return best;
}

}  // namespace tau0::analysis
