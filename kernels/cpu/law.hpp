// The control law on the CPU, with its state and history: for the CPU engine, and for the ranks' combiner, whose R·s
// comes in parts from elsewhere. Real-time, but for the constructors and what fills a bank.
#pragma once

#include <array>

#include "kernels/cpu/routines.hpp"
#include "rtc/model/packed/tables.hpp"

namespace tau0::cpu {

/// Two banks each of the tables and of the product for pseudo open-loop control. A bank's memory is taken when it is
/// first filled, and then reused: giving pages back would interrupt the loop's cores.
class TableBanks {
 public:
  explicit TableBanks(const System& system) : plan_(system, {}) {}

  void fill_product(std::uint32_t bank, const Parameters& parameters);
  void fill_tables(std::uint32_t bank, const System& system, const Parameters& parameters,
                   const MatrixConstants& constants);

  [[nodiscard]] const BandPlan& plan() const noexcept { return plan_; }
  [[nodiscard]] const float* product(std::uint32_t bank) const noexcept { return products_[bank].as<float>(); }
  [[nodiscard]] const float* tables(std::uint32_t bank) const noexcept { return tables_[bank].as<float>(); }

 private:
  BandPlan plan_;
  std::array<Pages, 2> products_;
  std::array<Pages, 2> tables_;
};

/// Whole panels of actuators.
struct ActuatorRange {
  std::uint32_t first = 0;
  std::uint32_t end = 0;
};

/// The methods that take a range may run on several threads at once.
class Law {
 public:
  Law(const TableBanks& banks, const Routines& routines);

  void adopt(std::uint32_t bank, const LoopParameters& parameters) noexcept;
  /// Writes the command, and the spare state. False if a result was not finite.
  bool propose(std::span<const SensorTerm> terms, const FrameParameters& frame, float* command,
               ActuatorRange range) const noexcept;
  /// The command is sent, so the proposed state is the law's.
  void commit() noexcept { std::swap(states_[0], states_[1]); }
  void update_history(HistoryPhase phase, HistoryUpdate update, ActuatorRange range) const noexcept;
  /// All phases, on this thread.
  void update_history(HistoryUpdate update) const noexcept;

  [[nodiscard]] ActuatorRange all_actuators() const noexcept { return {0, banks_.plan().padded_actuators}; }
  /// Null until a set is adopted.
  [[nodiscard]] const float* tables() const noexcept { return tables_; }
  [[nodiscard]] LawWork work(const FrameParameters& frame) const noexcept {
    return workspace_.law_work(tables_, frame, states_[0].as<float>(), states_[1].as<float>());
  }

 private:
  const TableBanks& banks_;
  const Routines& routines_;
  std::array<Pages, 2> states_;  ///< The state and the last command, and those that the frame in hand proposes.
  Pages history_;
  Workspace workspace_;
  const float* product_ = nullptr;
  const float* tables_ = nullptr;
};

}  // namespace tau0::cpu
