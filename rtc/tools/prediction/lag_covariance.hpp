// The sums of products that a least-squares fit needs, between all signals at all lags of a window of frames.
//
// Runs with zeros around them give sums that depend on the difference of two lags alone, which are cheap. The windows
// that reach into those zeros are then taken out again: turbulence is so much larger than what is left of it that they
// would spoil the fit.
#pragma once

#include "rtc/tools/prediction/series.hpp"

namespace tau0::prediction {

/// A signal, so many frames before a window's newest.
struct Term {
  std::uint32_t signal = 0;
  std::uint32_t lag = 0;
};

class LagCovariance {
 public:
  /// Each run has at least `window` frames.
  LagCovariance(const Runs& runs, std::size_t window);
  /// Of the same window, and other runs.
  void add(const LagCovariance& more);

  /// Terms × terms.
  [[nodiscard]] algebra::Dense among(std::span<const Term> terms) const;
  /// All signals at one lag × all signals at another, which is no smaller.
  [[nodiscard]] algebra::Dense between(std::size_t lag, std::size_t later_lag) const;
  /// Of one signal's change from frame to frame.
  [[nodiscard]] double change_squares(std::uint32_t signal) const;

 private:
  /// In each window that reaches into the zeros.
  [[nodiscard]] algebra::Dense at_edges(std::span<const Term> terms) const;

  std::size_t window_;
  std::vector<algebra::Dense> sums_;  ///< For each difference d: of signal[n]·signal[n − d]ᵀ.
  Runs edges_;                        ///< Each with window − 1 frames of a run, and as many zeros.
};

}  // namespace tau0::prediction
