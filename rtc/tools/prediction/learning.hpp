// From a loop's signals to the best law for it: the integrator, LQG beside it, or a predictor. The newest fifth of the
// frames is kept out of every fit, to choose among them and to say what each would leave.
#pragma once

#include "rtc/tools/prediction/least_squares.hpp"
#include "rtc/tools/prediction/low_orders.hpp"

namespace tau0::prediction {

/// The newest frames of a loop's telemetry.
class TrainingSet {
 public:
  /// It keeps no more than so many, nor than fit into a few hundred megabytes.
  TrainingSet(const LoopModel& model, std::size_t most_frames);
  /// Once the loop has closed, it keeps only closed frames. Throws InputError for those of another matrix or basis.
  void add(const analysis::Block& block);
  /// For one that has no frames yet, of the same matrices.
  void continue_from(TrainingSet&& earlier) noexcept;
  void clear() noexcept;
  /// Of up to so many of the newest residuals, once the loop has settled. Nothing if there are too few.
  [[nodiscard]] std::optional<double> measured_variance(std::size_t frames) const;

  Runs signals;

 private:
  const LoopModel& model_;
  Series residuals_;  ///< Of the newest closed frames with one parameter set.
  std::size_t most_frames_;
  std::uint64_t version_ = 0;
  std::size_t closed_frames_ = 0;  ///< In a row.
  bool has_closed_ = false;
};

struct LearningOptions {
  bool fits_predictor = false;
  std::optional<std::size_t> lqg_orders;  ///< Without it, the low orders that vibrate.
};

struct Design {
  std::size_t fitted_frames = 0;
  std::size_t tested_frames = 0;
  double gain = 0;           ///< The best integrator's.
  double proposed_gain = 0;  ///< Beside LQG, a vibration no longer holds it down.
  // The variance that each law leaves of the frames that were kept out, noise included.
  std::optional<double> in_force;  ///< As it was measured, if the loop was closed.
  double integrator = 0;
  double proposed = 0;
  std::optional<LinearPredictor> predictor;  ///< None if it would gain nothing.
  std::optional<FitSize> size;               ///< None if it has only LQG.
  StateFilter states;
  std::vector<LowOrders::Order> orders;
};

/// A law must lower the residual's variance by so much to count as better.
constexpr double least_gain = 0.01;

/// Throws InputError if there are too few frames.
Design learn(const LoopModel& model, TrainingSet training, const LearningOptions& options);

}  // namespace tau0::prediction
