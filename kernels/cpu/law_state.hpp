// The state and the history of one row of filter, project and limit stages on the CPU: that of the actuators, or that
// of the modes. Real-time, but for the constructor.
#pragma once

#include "kernels/cpu/table_banks.hpp"

namespace tau0::cpu {

/// The methods that take a worker may run on all of them at once.
class LawState {
 public:
  LawState(const LawPlan& plan, const Routines& routines, unsigned workers);

  void adopt(const float* tables, const LawMatrices& matrices, const LoopParameters& parameters) noexcept;
  /// Writes the command, and the spare state. False if a result was not finite.
  bool propose(std::span<const SensorTerm> terms, const FrameParameters& frame, float* command,
               unsigned worker) const noexcept {
    const PanelRange own = part(worker);
    return routines_.control({work(frame), terms.data(), terms.size(), command, own.first, own.end});
  }
  /// Writes only the row of the corrections.
  void find_correction(std::span<const SensorTerm> terms, unsigned worker) const noexcept {
    const PanelRange own = part(worker);
    routines_.find_correction(
        {work({}), terms.data(), terms.size(), row(HistoryRow::correction).data(), own.first, own.end});
  }
  /// The command is sent, so the proposed state is the law's.
  void commit() noexcept { std::swap(states_[0], states_[1]); }
  /// `seen` is the state of the actuators that POLC or the predictor adds back; null if this one takes no slopes.
  void update_history(HistoryPhase phase, HistoryUpdate update, const LawState* seen, unsigned worker) const noexcept;

  [[nodiscard]] PanelRange part(unsigned worker) const noexcept { return parts_[worker]; }
  [[nodiscard]] std::span<float> state() const noexcept { return {states_[0].as<float>(), count_}; }
  [[nodiscard]] std::span<float> proposed() const noexcept { return {states_[1].as<float>(), count_}; }
  [[nodiscard]] std::span<float> row(HistoryRow which) const noexcept {
    return {workspace_.history + offset_of(which, workspace_.layout), count_};
  }
  [[nodiscard]] const Workspace& workspace() const noexcept { return workspace_; }
  /// Null until a set is adopted.
  [[nodiscard]] const float* tables() const noexcept { return tables_; }
  [[nodiscard]] LawWork work(const FrameParameters& frame) const noexcept {
    return workspace_.law_work(tables_, frame, state().data(), proposed().data());
  }

 private:
  const Routines& routines_;
  std::size_t count_;
  std::vector<PanelRange> parts_;
  std::array<Pages, 2> states_;  ///< The state and the last command, and those that the frame in hand proposes.
  Pages history_;
  Workspace workspace_;
  const float* product_ = nullptr;
  const float* predictor_ = nullptr;
  const float* tables_ = nullptr;
};

}  // namespace tau0::cpu
