// The control law on the CPU: for the CPU engine, and for the ranks' combiner, whose R·s comes in parts from elsewhere.
// With modes, R·s goes through the modes' own filter and limits, and B·m through the actuators'. Real-time, but for the
// constructor.
#pragma once

#include <optional>

#include "kernels/cpu/law_state.hpp"

namespace tau0::cpu {

/// The methods that take a worker may run on all of them at once.
class Law {
 public:
  Law(const TableBanks& banks, const Routines& routines);

  void adopt(std::uint32_t bank, const LoopParameters& parameters) noexcept;
  void update_history(HistoryPhase phase, HistoryUpdate update, unsigned worker) const noexcept;

  [[nodiscard]] LawState& actuators() noexcept { return actuators_; }
  [[nodiscard]] const LawState& actuators() const noexcept { return actuators_; }
  /// Null in zonal control.
  [[nodiscard]] const LawState* modes() const noexcept { return modes_ ? &*modes_ : nullptr; }
  /// The one whose filter gets R·s.
  [[nodiscard]] const LawState& outputs() const noexcept { return modes_ ? *modes_ : actuators_; }
  [[nodiscard]] bool is_closed() const noexcept { return is_closed_; }

  [[nodiscard]] std::span<const std::byte> basis_of(unsigned worker) const noexcept {
    return matrices_->basis.memory_of(worker);
  }

  // The steps of a modal frame. All workers must have finished one before any starts the next.
  /// Proposes the modes' next state. False if a result was not finite.
  [[nodiscard]] bool filter_modes(std::span<const SensorTerm> terms, const FrameParameters& frame,
                                  unsigned worker) const noexcept;
  /// Sets a worker's part of `sums`, which has a value for each padded actuator, to B·coefficients.
  void project(std::span<const float> coefficients, float* sums, unsigned worker) const noexcept;
  /// Adds that of some modes only.
  void add_projection(std::span<const float> coefficients, std::size_t first_mode, float* sums,
                      unsigned worker) const noexcept {
    routines_.add_rows(matrices_->basis.work(worker, coefficients, sums, first_mode));
  }
  /// Once the command has left.
  void commit_modes() noexcept {
    if (modes_) modes_->commit();
  }
  /// What the actuators' limits have cut from the command is taken out of the modes, so that none winds up.
  void feed_back(unsigned worker) const noexcept;
  /// As the command ring has them.
  void export_coefficients(std::span<float> to) const noexcept;
  void export_residuals(std::span<float> to) const noexcept {
    tau0::export_residuals(outputs().workspace(), outputs().tables(), to, 0, 1);
  }

  // For a law with one worker.
  /// All steps up to the command, which is written. False if a result was not finite.
  bool propose(std::span<const SensorTerm> terms, const FrameParameters& frame, float* command) const noexcept;
  void update_history(HistoryUpdate update) const noexcept;

  /// What makes the actuators' law take these sums as they are.
  [[nodiscard]] SensorTerm term_of(const float* sums, float factor = 1) const noexcept {
    return {sums, ones_.data(), factor};
  }

 private:
  /// Sets a worker's part of the coefficients to B⁺·shape.
  void invert(std::span<const float> shape, float* coefficients, unsigned worker) const noexcept;

  const TableBanks& banks_;
  const Routines& routines_;
  LawState actuators_;
  std::optional<LawState> modes_;
  std::vector<float> ones_;
  Pages projected_;
  const LawMatrices* matrices_ = nullptr;
  bool is_closed_ = false;
};

}  // namespace tau0::cpu
