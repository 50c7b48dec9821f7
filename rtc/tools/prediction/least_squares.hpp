// Fits a predictor's weights by ridge regression. Each output has its own signal in the newest frame, and the pasts of
// its sources. The ridge draws the weights toward a law that is known to work, so it errs on that side.
#pragma once

#include "rtc/tools/prediction/lag_covariance.hpp"
#include "rtc/tools/prediction/linear_predictor.hpp"
#include "rtc/tools/prediction/loop_model.hpp"

namespace tau0::prediction {

/// Of the prior for `rank_sources`.
constexpr std::size_t ranking_frames = 2;

struct FitSize {
  std::size_t sources = 0;  ///< Among the outputs. The visible states come on top.
  std::size_t frames = 0;   ///< Of each source's past.
  /// The ridge, as if the slopes had more white noise: in a typical output, this many times the variance of its change
  /// in a frame.
  double regularisation = 0;
  bool is_from_newest = false;  ///< The prior takes the newest signal as it is, and is not the integrator.
};

class NormalEquations {
 public:
  /// The model must outlive it. Of runs of the outputs' signals and the visible states, for up to so many past frames.
  NormalEquations(const LoopModel& model, const Runs& runs, std::size_t most_frames);
  void add(const NormalEquations& more);

  /// For each output: all outputs, itself first, and then by how much they tell of its future.
  [[nodiscard]] std::vector<std::vector<std::uint32_t>> rank_sources(const LinearPredictor& prior) const;
  /// Only these outputs get weights. The prior is one of `LowOrders`.
  [[nodiscard]] LinearPredictor fit(const FitSize& size, std::span<const std::vector<std::uint32_t>> ranks,
                                    const LinearPredictor& prior, std::span<const std::uint32_t> outputs) const;
  /// By how much a predictor lowers these outputs' squared errors from the prior's, each over those of its changes.
  [[nodiscard]] double gain_of(const LinearPredictor& predictor, const LinearPredictor& prior,
                               std::span<const std::uint32_t> outputs) const;
  [[nodiscard]] double change_squares(std::uint32_t signal) const { return change_squares_[signal]; }

 private:
  /// The sources' pasts, and then the outputs' newest frame.
  [[nodiscard]] std::vector<Term> terms_of(std::span<const std::uint32_t> sources, std::size_t frames,
                                           std::span<const std::uint32_t> outputs) const;
  [[nodiscard]] double with_target(std::uint32_t output, Term term) const noexcept {
    return targets_[term.lag - ahead_](output, term.signal);
  }
  /// For outputs that have the same sources.
  void fit_group(const FitSize& size, const LinearPredictor& prior, std::span<const std::uint32_t> outputs,
                 LinearPredictor& predictor) const;

  void add_ridge(std::span<const Term> terms, double regularisation, algebra::Dense& sums) const;
  /// For each output, how much each one tells of its future.
  [[nodiscard]] algebra::Dense importance_by_weights(const LinearPredictor& prior) const;

  const LoopModel& model_;
  std::uint32_t outputs_;
  std::uint32_t ahead_;  ///< The lag of the newest frame that a prediction has: the target is in a window too.
  LagCovariance covariance_;
  std::vector<algebra::Dense> targets_;  ///< For each lag from that on: the outputs' targets × the signals.
  std::vector<double> change_squares_;
};

}  // namespace tau0::prediction
