// A loop as a predictor sees it: the signal that the engine gives it, what it is to predict, and the modes in which a
// law is judged.
#pragma once

#include "rtc/tools/analysis/telemetry_reader.hpp"
#include "rtc/tools/prediction/series.hpp"

namespace tau0::prediction {

class LoopModel {
 public:
  /// Throws InputError for a loop that can have no predictor.
  explicit LoopModel(const analysis::Loop& loop);

  [[nodiscard]] std::size_t outputs() const noexcept { return coupling.rows; }
  [[nodiscard]] bool has_matrices_of(const Parameters& set) const;
  /// A block's pseudo open-loop signal, and its residual R·s.
  [[nodiscard]] std::pair<Series, Series> signals_of(const analysis::Block& block) const;
  /// The residual's variance, from each mode's mean square.
  [[nodiscard]] double total(std::span<const double> variances) const noexcept;

  double rate_hz;
  double delay_frames;
  bool is_modal;
  bool is_in_nm = false;
  Series matrix;            ///< Outputs × slopes, as the engine applies it.
  algebra::Dense coupling;  ///< Outputs × outputs: the signal that a state causes.
  /// Likewise: from a signal to the state at which an integrator would settle. A matrix with damped modes sees less of
  /// them than there is.
  algebra::Dense to_target;
  algebra::Dense noise;            ///< Likewise: the covariance that white noise in the slopes gives the signal.
  algebra::Dense nearness;         ///< Likewise, in a zonal loop: it falls with the distance of two actuators.
  algebra::Dense state_to_modes;   ///< Modes × outputs.
  algebra::Dense signal_to_modes;  ///< Likewise.
  algebra::Dense shapes;           ///< Likewise: each mode's state.
  // For each mode. One with a gain of 0 does not count.
  std::vector<double> gains;  ///< The integrator's, over controller.gain.
  std::vector<double> retentions;
  /// Of its mean square: 1 with optics, for nm²; and else what it gives in the slopes'. In the mirrors' unit, the modes
  /// that the sensors hardly see would outweigh all others.
  std::vector<double> weights;
  double gain = 0;          ///< controller.gain.
  double leak = 0;          ///< controller.leak, for the integrator.
  bool has_filter = false;  ///< An IIR filter is in force.

 private:
  System system_;
  SharedArray basis_;
};

}  // namespace tau0::prediction
