// The reference stages in a row, with the state that they keep from frame to frame.
#pragma once

#include "kernels/reference/stages.hpp"
#include "rtc/model/sensor_inputs.hpp"

namespace tau0 {

class ReferenceModel {
 public:
  /// The system must outlive the model.
  explicit ReferenceModel(const System& system);

  /// The set must last until the next one is adopted.
  void adopt(const Parameters& parameters) noexcept;
  /// Measures one sensor's whole frame; null if it has none.
  void measure(std::size_t sensor, const std::byte* pixels) noexcept;
  /// Runs the control law on what was measured. The state and the command change only if it says `sent`.
  Verdict control(std::uint32_t frame = 0, GuardAction guard = {}, const SensorInputs& inputs = {}) noexcept;

  /// So many frames gave no command.
  void miss(std::uint32_t frames) noexcept { missed_frames_ += frames; }

  [[nodiscard]] std::span<const double> slopes() const noexcept { return slopes_; }
  /// As the command ring has them.
  [[nodiscard]] std::span<const double> fluxes() const noexcept { return fluxes_; }
  [[nodiscard]] std::span<const double> command() const noexcept { return command_; }
  /// R·s, in a modal or a closed loop.
  [[nodiscard]] std::span<const double> residual() const noexcept { return residual_; }
  [[nodiscard]] std::span<const double> seen() const noexcept { return seen_; }
  [[nodiscard]] std::span<const double> modal_residual() const noexcept { return residual().first(system_.modes); }
  [[nodiscard]] std::span<const double> modal_command() const noexcept { return modes_.states[0]; }

 private:
  /// Sets `weighted_`, and returns the filters' pasts if the frame is sent.
  std::vector<reference::SensorPast> weigh_sensors(const SensorInputs& inputs) noexcept;
  /// The rest of a usable frame. False, and no change, if a result is not finite.
  bool run_law(std::uint32_t frame, GuardAction guard) noexcept;
  /// Sets the command, within the limits. False, and no change, if it is not finite.
  bool move_to(reference::Values state, const reference::Values& base, GuardAction guard) noexcept;
  /// The rest of a closed loop's frame, likewise. `input` is the actuators' correction.
  bool close_loop(reference::Values& input, const reference::Values& base, GuardAction guard) noexcept;

  const System& system_;
  const Parameters* parameters_ = nullptr;
  std::vector<Verdict> sensor_verdicts_;
  reference::Values slopes_;
  reference::Values weighted_;  ///< The slopes as the matrix gets them.
  std::vector<reference::SensorPast> sensor_pasts_;
  reference::Values fluxes_;
  reference::Values command_;
  reference::Values residual_;
  reference::History history_;
  reference::History modes_;
  reference::Values seen_;
  reference::PredictorPast past_;
  Predictor predictor_;
  std::uint64_t predicted_frames_ = 0;
  std::uint64_t missed_frames_ = 0;
  SharedArray basis_;
  bool had_history_ = false;
  std::uint64_t closed_frames_ = 0;
};

}  // namespace tau0
