// Tries new parameters on a running controller: sets them in one update, follows the residual frame by frame, and
// restores the old ones if they make it grow.
#pragma once

#include <deque>

#include "rtc/formats/control/client.hpp"
#include "rtc/tools/analysis/modal_accumulator.hpp"

namespace tau0::tuning {

/// The residual that a trial compares with: that of the tuned modes, in the closed loop's latest frames.
class Baseline {
 public:
  /// A mode with a trim of 0 does not count: an open one's turbulence would hide what happens to the others.
  Baseline(const analysis::Loop& loop, const analysis::Modes& modes, std::span<const double> trims);

  void add(const analysis::Block& block);
  [[nodiscard]] analysis::ResidualMeter meter() const;
  /// For each of the frames that these slopes are of: the sum of the modes' squares.
  [[nodiscard]] std::vector<double> squares_of(std::span<const float> slopes) const;

 private:
  analysis::ModalProjector projector_;
  std::size_t modes_;
  std::size_t closed_frames_ = 0;
  std::deque<double> squares_;
};

struct TrialResult {
  enum class Kind : std::uint8_t { kept, reverted, overruled };

  Kind kind = Kind::kept;
  std::string reason;                       ///< Why they were not kept; or why they were, though the residual grew.
  bool is_worse = false;                    ///< They were shown to do worse than the old ones.
  std::uint64_t version = 0;                ///< Of the new parameters; 0 if they were not set.
  analysis::Estimate before;                ///< The variance of the measured residual with the old ones,
  std::optional<analysis::Estimate> after;  ///< and with the new ones, if the trial came to its end.
};

/// `baseline` has followed the loop with its present parameters. `expected_growth` is by how much the variance may
/// grow, and at least 1. What another client sets, before or during the trial, stays. Throws Error if the controller
/// cannot be reached.
TrialResult run_trial(const control::Client& client, const analysis::Loop& loop, const Baseline& baseline,
                      const Parameters& tuned, double expected_growth);

}  // namespace tau0::tuning
