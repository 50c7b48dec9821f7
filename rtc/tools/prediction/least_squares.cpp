#include "rtc/tools/prediction/least_squares.hpp"

#include <cmath>

#include "rtc/base/error.hpp"
#include "rtc/base/statistics.hpp"

namespace tau0::prediction {
namespace {

using algebra::Dense;

std::span<const std::uint32_t> sources_of(const LinearPredictor& predictor, std::size_t output) {
  return std::span(predictor.sources).subspan(output * predictor.source_count, predictor.source_count);
}

/// Calls `action` with each run of outputs that have the same sources.
template <class Action>
void for_each_group(const LinearPredictor& predictor, std::span<const std::uint32_t> outputs, Action action) {
  for (std::size_t first = 0, end = 1; first < outputs.size(); ++end) {
    if (end < outputs.size() &&
        std::ranges::equal(sources_of(predictor, outputs[first]), sources_of(predictor, outputs[end])))
      continue;
    action(outputs.subspan(first, end - first));
    first = end;
  }
}

/// An output's weights for these sources and so many frames, in the order of `terms_of`.
void spread(const LinearPredictor& predictor, std::size_t output, std::span<const std::uint32_t> sources,
            std::size_t frames, std::span<double> weights) {
  for (std::size_t j = 0; j < predictor.source_count; ++j) {
    const auto place =
        static_cast<std::size_t>(std::ranges::lower_bound(sources, sources_of(predictor, output)[j]) - sources.begin());
    const float* own = &predictor.weights[(output * predictor.source_count + j) * predictor_depth];
    for (std::size_t k = 0; k < frames; ++k) weights[k * sources.size() + place] = own[k];
  }
}

}  // namespace

NormalEquations::NormalEquations(const LoopModel& model, const Runs& runs, std::size_t most_frames)
    : model_(model),
      outputs_(static_cast<std::uint32_t>(model.outputs())),
      ahead_(static_cast<std::uint32_t>(std::ceil(model.delay_frames))),
      covariance_(runs, ahead_ + 1 + most_frames) {
  // A command is seen in two frames, unless the delay is whole.
  const double earlier_share = ahead_ - model.delay_frames;
  for (std::size_t lag = ahead_; lag <= ahead_ + most_frames; ++lag) {
    Dense future = covariance_.between(0, lag);
    if (earlier_share > 0) {
      std::ranges::transform(future.values, covariance_.between(1, lag).values, future.values.begin(),
                             [&](double later, double earlier) { return std::lerp(later, earlier, earlier_share); });
    }
    future.resize_rows(outputs_);
    targets_.push_back(product(model.to_target, future));
  }
  for (std::uint32_t signal = 0; signal < runs.front().width; ++signal)
    change_squares_.push_back(covariance_.change_squares(signal));
}

void NormalEquations::add(const NormalEquations& more) {
  covariance_.add(more.covariance_);
  for (std::size_t i = 0; i < targets_.size(); ++i)
    std::ranges::transform(targets_[i].values, more.targets_[i].values, targets_[i].values.begin(), std::plus());
  std::ranges::transform(change_squares_, more.change_squares_, change_squares_.begin(), std::plus());
}

std::vector<Term> NormalEquations::terms_of(std::span<const std::uint32_t> sources, std::size_t frames,
                                            std::span<const std::uint32_t> outputs) const {
  std::vector<Term> terms;
  for (std::uint32_t k = 1; k <= frames; ++k) {
    for (const std::uint32_t source : sources) terms.push_back({source, ahead_ + k});
  }
  for (const std::uint32_t output : outputs) terms.push_back({output, ahead_});
  return terms;
}

void NormalEquations::add_ridge(std::span<const Term> terms, double regularisation, Dense& sums) const {
  constexpr double own_share = 0.03;  // For the states, and for what no noise in the slopes reaches.
  std::vector<double> ratios;
  for (std::size_t a = 0; a < outputs_; ++a) {
    if (model_.noise(a, a) > 0) ratios.push_back(change_squares_[a] / model_.noise(a, a));
  }
  const double noise = regularisation * median(ratios);
  for (std::size_t t = 0; t < terms.size(); ++t) {
    // The rounding of the signals counts too. One that never changes gets no weight.
    sums(t, t) =
        sums(t, t) > 0 ? sums(t, t) * (1 + 1e-10) + own_share * regularisation * change_squares_[terms[t].signal] : 1;
    for (std::size_t other = 0; terms[t].signal < outputs_ && other < terms.size(); ++other) {
      if (terms[other].lag == terms[t].lag && terms[other].signal < outputs_)
        sums(t, other) += noise * model_.noise(terms[t].signal, terms[other].signal);
    }
  }
}

// The fit is of the difference from the prior. The pasts are eliminated once for the group, which leaves one equation
// for each output's newest weight.
void NormalEquations::fit_group(const FitSize& size, const LinearPredictor& prior,
                                std::span<const std::uint32_t> outputs, LinearPredictor& predictor) const {
  const std::span<const std::uint32_t> sources = sources_of(predictor, outputs[0]);
  const std::vector<Term> terms = terms_of(sources, size.frames, outputs);
  const std::size_t pasts = terms.size() - outputs.size();
  Dense sums = covariance_.among(terms);
  Dense weights(outputs.size(), terms.size());
  Dense rest = weights;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    spread(prior, outputs[i], sources, size.frames, weights.row(i));
    weights(i, pasts + i) = prior.newest[outputs[i]];
    for (std::size_t t = 0; t < terms.size(); ++t) rest(i, t) = with_target(outputs[i], terms[t]);
  }
  add_product(rest, weights, sums, -1);
  add_ridge(terms, size.regularisation, sums);

  Dense solved(2 * outputs.size(), pasts);
  Dense among_pasts(pasts, pasts);
  for (std::size_t t = 0; t < pasts; ++t) std::copy_n(sums.row(t).begin(), pasts, among_pasts.row(t).begin());
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    std::copy_n(rest.row(i).begin(), pasts, solved.row(2 * i).begin());
    std::copy_n(sums.row(pasts + i).begin(), pasts, solved.row(2 * i + 1).begin());
  }
  if (!divide_by_positive(solved, std::move(among_pasts))) throw InputError("the telemetry's covariance is not finite");
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const std::span<const double> with_newest = sums.row(pasts + i).first(pasts);
    const double change = (rest(i, pasts + i) - algebra::dot(with_newest, solved.row(2 * i))) /
                          (sums(pasts + i, pasts + i) - algebra::dot(with_newest, solved.row(2 * i + 1)));
    predictor.newest[outputs[i]] = static_cast<float>(weights(i, pasts + i) + change);
    for (std::size_t t = 0; t < pasts; ++t) {
      predictor.weights_of(outputs[i], t % sources.size())[t / sources.size()] =
          static_cast<float>(weights(i, t) + solved(2 * i, t) - change * solved(2 * i + 1, t));
    }
  }
}

LinearPredictor NormalEquations::fit(const FitSize& size, std::span<const std::vector<std::uint32_t>> ranks,
                                     const LinearPredictor& prior, std::span<const std::uint32_t> outputs) const {
  LinearPredictor predictor(outputs_, size.sources + change_squares_.size() - outputs_);
  for (std::size_t a = 0; a < outputs_; ++a) {
    const auto own = std::span(predictor.sources).subspan(a * predictor.source_count, predictor.source_count);
    size.sources == outputs_ ? std::iota(own.begin(), own.end(), 0U)
                             : static_cast<void>(std::copy_n(ranks[a].begin(), size.sources, own.begin()));
    std::iota(own.begin() + static_cast<std::ptrdiff_t>(size.sources), own.end(), outputs_);
    std::ranges::sort(own);
  }
  for_each_group(predictor, outputs, [&](auto group) { fit_group(size, prior, group, predictor); });
  return predictor;
}

// Those of a short fit with all sources.
Dense NormalEquations::importance_by_weights(const LinearPredictor& prior) const {
  constexpr double regularisation = 0.1;
  std::vector<std::uint32_t> all(outputs_);
  std::iota(all.begin(), all.end(), 0U);
  LinearPredictor dense = fit({outputs_, ranking_frames, regularisation}, {}, prior, all);
  Dense importance(outputs_, outputs_);
  for (std::size_t i = 0; i < importance.values.size(); ++i) {
    const std::span<const float> weights = dense.weights_of(i / outputs_, i % outputs_);
    importance.values[i] =
        change_squares_[i % outputs_] * std::inner_product(weights.begin(), weights.end(), weights.begin(), 0.0);
  }
  return importance;
}

std::vector<std::vector<std::uint32_t>> NormalEquations::rank_sources(const LinearPredictor& prior) const {
  Dense importance = model_.is_modal ? importance_by_weights(prior) : model_.nearness;
  std::vector ranks(outputs_, std::vector<std::uint32_t>(outputs_));
  for (std::uint32_t a = 0; a < outputs_; ++a) {
    importance(a, a) = HUGE_VAL;
    std::iota(ranks[a].begin(), ranks[a].end(), 0U);
    std::ranges::sort(ranks[a], std::greater(), [&](std::uint32_t j) { return importance(a, j); });
  }
  return ranks;
}

// The target's own squares cancel.
double NormalEquations::gain_of(const LinearPredictor& predictor, const LinearPredictor& prior,
                                std::span<const std::uint32_t> outputs) const {
  const std::size_t frames = targets_.size() - 1;
  double gain = 0;
  for (const std::uint32_t output : outputs) {
    const std::span<const std::uint32_t> sources = sources_of(predictor, output);
    const std::vector<Term> terms = terms_of(sources, frames, {&output, 1});
    const Dense sums = covariance_.among(terms);
    const auto error_of = [&](const LinearPredictor& law) {
      std::vector<double> weights(terms.size());
      spread(law, output, sources, frames, weights);
      weights.back() = law.newest[output];
      double error = 0;
      for (std::size_t t = 0; t < terms.size(); ++t)
        error += weights[t] * (algebra::dot(sums.row(t), weights) - 2 * with_target(output, terms[t]));
      return error;
    };
    if (change_squares_[output] > 0) gain += (error_of(prior) - error_of(predictor)) / change_squares_[output];
  }
  return gain;
}

}  // namespace tau0::prediction
