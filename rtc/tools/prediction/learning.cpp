#include "rtc/tools/prediction/learning.hpp"

#include <fmt/format.h>

#include <cmath>

#include "rtc/base/memory_check.hpp"
#include "rtc/base/ranges.hpp"
#include "rtc/tools/prediction/integrator.hpp"
#include "rtc/tools/prediction/size_search.hpp"

namespace tau0::prediction {
namespace {

using algebra::Dense;
using Rest = LowOrders::Rest;

constexpr std::size_t least_frames = 1500;
constexpr std::size_t least_run_frames = 200;
constexpr std::size_t most_runs = 48;  // Each one's edges cost time in every fit.
constexpr std::size_t most_tested_frames = 4000;
constexpr std::size_t settling_frames = 100;  // Of each tested run, which do not count.
constexpr std::size_t most_kept_values = 60'000'000;
constexpr double most_lagged_values = 2.4e7;  // Four times as many doubles are kept.
constexpr std::size_t sampled_outputs = 48;
constexpr std::array sensor_gains{0.8, 1.2};

/// The frames to fit, and those to test on.
std::pair<Runs, Runs> split(Runs runs) {
  std::vector<std::size_t> lengths = mapped(runs, &Series::frames);
  std::ranges::sort(lengths, std::greater());
  const std::size_t shortest = std::max(least_run_frames, lengths.size() > most_runs ? lengths[most_runs - 1] : 0);
  std::erase_if(runs, [&](const Series& run) { return run.frames() < shortest; });
  const std::size_t frames = frames_of(runs);
  if (frames < least_frames) {
    throw InputError(fmt::format("learning needs {} frames, in runs of {} without a gap, but there are {}",
                                 least_frames, least_run_frames, frames),
                     "record the closed loop for longer: 10,000 frames or more give the best predictor");
  }
  Runs tested;
  for (std::size_t wanted = std::min(frames / 5, most_tested_frames); wanted >= least_run_frames;) {
    Series& last = runs.back();
    const std::size_t count = last.frames() < wanted + least_run_frames ? last.frames() : wanted;
    tested.push_back(last.part(last.frames() - count, count));
    last.values.resize(last.values.size() - count * last.width);
    if (last.values.empty()) runs.pop_back();
    wanted -= std::min(wanted, count);
  }
  return {std::move(runs), std::move(tested)};
}

/// Each mode's mean square, in residuals of frames × modes.
std::vector<double> variances_of(std::span<const Dense> runs) {
  std::vector<double> sums(runs.front().columns);
  std::size_t frames = 0;
  for (const Dense& run : runs) {
    frames += run.rows - settling_frames;
    for (std::size_t n = settling_frames; n < run.rows; ++n) {
      for (std::size_t k = 0; k < sums.size(); ++k) sums[k] += run(n, k) * run(n, k);
    }
  }
  algebra::scale(sums, 1 / static_cast<double>(frames));
  return sums;
}

/// Runs laws on the frames that were kept out.
class HeldOutTest {
 public:
  HeldOutTest(const LoopModel& model, const Runs& signals)
      : model_(model),
        coefficients_(mapped(signals, [&](const Series& run) { return run.times(model.signal_to_modes); })) {}

  [[nodiscard]] std::vector<double> of_integrator(double gain) const {
    return variances_of(
        mapped(coefficients_, [&](const Dense& run) { return integrator_residual(model_, run, gain); }));
  }

  /// `runs` have the visible states too.
  [[nodiscard]] std::vector<double> of_predictor(const LinearPredictor& predictor, const Runs& runs) const {
    const auto whole = static_cast<std::size_t>(model_.delay_frames);
    const double older_share = model_.delay_frames - static_cast<double>(whole);
    std::vector<Dense> residuals = coefficients_;
    for (std::size_t r = 0; r < runs.size(); ++r) {
      const Dense states = predictor.run(runs[r]).times(model_.state_to_modes);
      for (std::size_t i = settling_frames * states.columns; i < states.values.size(); ++i) {
        const double newer = states.values[i - whole * states.columns];
        residuals[r].values[i] -= newer + older_share * (states.values[i - (whole + 1) * states.columns] - newer);
      }
    }
    return variances_of(residuals);
  }

 private:
  const LoopModel& model_;
  std::vector<Dense> coefficients_;
};

/// The gain in force, unless another is clearly better.
double best_gain(const LoopModel& model, const HeldOutTest& test) {
  const auto cost = [&](double gain) { return model.total(test.of_integrator(gain)); };
  const std::vector<double> gains = gains_to_try(model);
  const std::vector<double> costs = mapped(gains, cost);
  const auto best = std::ranges::min_element(costs);
  const bool keeps_gain = !model.has_filter && model.gain > 0 && cost(model.gain) * (1 - least_gain) <= *best;
  return keeps_gain ? model.gain : gains[static_cast<std::size_t>(best - costs.begin())];
}

std::vector<std::uint32_t> sample_of(std::span<const std::uint32_t> outputs) {
  std::vector<std::uint32_t> sample(std::min(outputs.size(), sampled_outputs));
  for (std::size_t i = 0; i < sample.size(); ++i)
    sample[i] = outputs[(2 * i + 1) * outputs.size() / (2 * sample.size())];
  return sample;
}

class Learner {
 public:
  Learner(const LoopModel& model, Runs fitted, Runs tested, const LearningOptions& options)
      : model_(model),
        test_(model, tested),
        design_{frames_of(fitted), frames_of(tested), best_gain(model, test_)},
        low_orders_(model, fitted, options.lqg_orders,
                    [&](const LowOrders& own) {
                      return best_gain(
                          model, {model, mapped(tested, [&](const Series& run) { return own.without_orders(run); })});
                    }),
        integrator_(test_.of_integrator(low_orders_.gain())),
        fitted_(std::move(fitted)),
        tested_(std::move(tested)) {
    design_.proposed = design_.integrator = model.total(test_.of_integrator(design_.gain));
    for (Runs* runs : {&fitted_, &tested_}) {
      for (Series& run : *runs) run = low_orders_.states().with_states(run);
    }
    if (!low_orders_.orders().empty()) try_lqg();
    if (options.fits_predictor) try_least_squares();
    design_.proposed_gain = design_.predictor ? low_orders_.gain() : design_.gain;
    if (!design_.predictor) return;
    design_.states = low_orders_.states();
    design_.orders = low_orders_.orders();
  }

  Design result() { return std::move(design_); }

 private:
  [[nodiscard]] bool is_stable(const LinearPredictor& predictor) const {
    return std::ranges::all_of(sensor_gains, [&](double gain) {
      return predictor.is_stable(low_orders_.states(), model_.coupling, model_.delay_frames, gain);
    });
  }

  struct Assessment {
    double left = 0;
    std::vector<std::size_t> left_out;  ///< The modes that the integrator does as well on.
    LinearPredictor predictor{0, 0};
  };

  [[nodiscard]] Assessment assess(LinearPredictor predictor) const {
    std::vector<double> variances = test_.of_predictor(predictor, tested_);
    std::vector<std::size_t> left_out;
    for (std::size_t k = 0; model_.is_modal && k < variances.size(); ++k) {
      if (variances[k] < (1 - least_gain) * integrator_[k] && model_.gains[k] > 0) continue;
      variances[k] = integrator_[k];
      left_out.push_back(k);
    }
    return {model_.total(variances), std::move(left_out), std::move(predictor)};
  }

  /// Than the best law so far.
  [[nodiscard]] bool is_better(double left) const noexcept { return left < (1 - least_gain) * design_.proposed; }

  void take(Assessment assessed) {
    for (const std::size_t mode : assessed.left_out) assessed.predictor.leave_out(mode);
    design_.proposed = assessed.left;
    design_.predictor = std::move(assessed.predictor);
  }

  void try_lqg() {
    LinearPredictor law = low_orders_.law(predictor_depth, Rest::integrator);
    for (std::size_t k = 0; model_.is_modal && k < model_.outputs(); ++k) {
      if (std::ranges::count(low_orders_.orders(), k, &LowOrders::Order::number) == 0) law.leave_out(k);
    }
    if (!is_stable(law)) return;
    if (Assessment own = assess(std::move(law)); is_better(own.left)) take(std::move(own));
  }

  void try_least_squares() {
    const std::size_t fitted_width = fitted_.front().width;
    const auto signals = static_cast<double>(fitted_width);
    const double ahead = std::ceil(model_.delay_frames) + 1;
    const double lags = most_lagged_values / (signals * signals);
    const auto most_frames = static_cast<std::size_t>(std::clamp<double>(lags - ahead, 4, predictor_depth));
    require_memory(sizeof(double) * signals * signals * (4 * (static_cast<double>(most_frames) + ahead) + 40),
                   "learning a predictor", "use a modal loop with fewer modes, or --lqg alone");
    NormalEquations equations(model_, std::exchange(fitted_, {}), most_frames);
    const NormalEquations held_out(model_, tested_, most_frames);
    const auto ranks = equations.rank_sources(low_orders_.law(ranking_frames, Rest::integrator_without_leak));
    std::vector<std::uint32_t> moving;
    for (std::uint32_t a = 0; a < model_.outputs(); ++a) {
      if (equations.change_squares(a) > 0) moving.push_back(a);
    }
    const auto fit_of = [&](const FitSize& size, std::span<const std::uint32_t> outputs) {
      return equations.fit(
          size, ranks,
          low_orders_.law(size.frames, size.is_from_newest ? Rest::newest_signal : Rest::integrator_without_leak),
          outputs);
    };
    const auto fit = [&](const FitSize& size) { return fit_of(size, moving); };
    const auto gain_of = [&](const FitSize& size) { return design_.integrator - assess(fit(size)).left; };
    // A large system has no time for that, and is judged by some of its outputs.
    const std::vector<std::uint32_t> sample = sample_of(moving);
    const auto sampled_gain_of = [&](const FitSize& size) {
      return held_out.gain_of(fit_of(size, sample), low_orders_.law(most_frames, Rest::integrator_without_leak),
                              sample);
    };
    const bool is_small = fitted_width <= max_predictor_sources;
    FitSize best =
        best_size(model_.outputs(), is_small, most_frames, is_small ? GainOf(gain_of) : GainOf(sampled_gain_of));
    LinearPredictor predictor = fit(best);
    for (; !is_stable(predictor); predictor = fit(best)) {
      best.regularisation *= 3;
      if (best.regularisation >= most_regularisation) return;
    }
    Assessment assessed = assess(std::move(predictor));
    if (!is_better(assessed.left)) return;
    equations.add(held_out);
    if (LinearPredictor from_all = fit(best); is_stable(from_all)) assessed.predictor = std::move(from_all);
    take(std::move(assessed));
    design_.size = best;
  }

  const LoopModel& model_;
  HeldOutTest test_;
  Design design_;
  LowOrders low_orders_;
  std::vector<double> integrator_;  ///< Each mode's variance, at the gain that goes with those.
  Runs fitted_;
  Runs tested_;
};

}  // namespace

TrainingSet::TrainingSet(const LoopModel& model, std::size_t most_frames)
    : model_(model),
      residuals_{model.outputs()},
      most_frames_(std::min(most_frames, std::max(most_kept_values / model.outputs(), 10 * least_frames))) {}

void TrainingSet::continue_from(TrainingSet&& earlier) noexcept {
  signals = std::move(earlier.signals);
  has_closed_ = earlier.has_closed_;
}

void TrainingSet::clear() noexcept {
  signals.clear();
  residuals_.values.clear();
}

std::optional<double> TrainingSet::measured_variance(std::size_t frames) const {
  frames = std::min(frames, residuals_.frames());
  if (frames < least_run_frames) return std::nullopt;
  return model_.total(
      variances_of(std::array{residuals_.part(residuals_.frames() - frames, frames).times(model_.signal_to_modes)}));
}

void TrainingSet::add(const analysis::Block& block) {
  const auto append = [](Series& series, const Series& more, std::size_t most_frames) {
    series.values.insert(series.values.end(), more.values.begin(), more.values.end());
    if (series.frames() > most_frames + most_frames / 8)
      series = series.part(series.frames() - most_frames, most_frames);
  };
  const bool is_closed = block.parameters->mode == LoopMode::closed;
  if (std::exchange(version_, block.version) != block.version) {
    residuals_.values.clear();
    if (is_closed && !model_.has_matrices_of(*block.parameters)) {
      throw InputError(
          fmt::format("the matrix or the basis changes at frame {}, but a predictor is for one", block.first_frame),
          "give --first-frame, to begin there");
    }
  }
  if (!is_closed) closed_frames_ = 0;
  if (!is_closed && has_closed_) return;
  if (is_closed && !std::exchange(has_closed_, true)) clear();
  // While a loop closes, its sensors are beyond their linear range, and those frames would outweigh all others.
  const std::size_t skipped =
      is_closed ? std::min(block.frames, settling_frames - std::min(closed_frames_, settling_frames)) : 0;
  if (!block.follows || signals.empty() || (is_closed && closed_frames_ == 0)) signals.push_back({model_.outputs()});
  if (is_closed) closed_frames_ += block.frames;
  const auto [signal, residual] = model_.signals_of(block);
  append(signals.back(), signal.part(skipped, block.frames - skipped), most_frames_);
  while (frames_of(signals) - signals.front().frames() >= most_frames_) signals.erase(signals.begin());
  if (is_closed) append(residuals_, residual, most_tested_frames);
}

Design learn(const LoopModel& model, TrainingSet training, const LearningOptions& options) {
  auto [fitted, tested] = split(std::move(training.signals));
  Design design = Learner(model, std::move(fitted), std::move(tested), options).result();
  design.in_force = training.measured_variance(design.tested_frames);
  return design;
}

}  // namespace tau0::prediction
