// Two banks each of what the control law on the CPU reads: the tables, and what changes with the matrix. A bank's
// memory is taken when it is first filled, and then reused: giving pages back would interrupt the loop's cores. Off the
// loop.
#pragma once

#include <array>

#include "kernels/cpu/row_bank.hpp"
#include "rtc/model/packed/tables.hpp"

namespace tau0::cpu {

struct LawMatrices {
  Pages product;  ///< For pseudo open-loop control.
  Pages predictor;
  RowBank basis;                                   ///< A row for each mode.
  RowBank inverse;                                 ///< A row for each actuator.
  std::weak_ptr<const std::vector<float>> source;  ///< Of those two.
};

class TableBanks {
 public:
  TableBanks(const System& system, unsigned workers) : plan_(system, {}), workers_(workers) {}

  void fill_matrices(std::uint32_t bank, const System& system, const Parameters& parameters);
  void prepare(const System& system, const Parameters& parameters) { filters_.prepare(system, parameters); }
  void fill_tables(std::uint32_t bank, const System& system, const Parameters& parameters,
                   const MatrixConstants& constants);

  [[nodiscard]] const BandPlan& plan() const noexcept { return plan_; }
  [[nodiscard]] unsigned workers() const noexcept { return workers_; }
  [[nodiscard]] const LawMatrices& matrices(std::uint32_t bank) const noexcept { return matrices_[bank]; }
  [[nodiscard]] const float* tables(std::uint32_t bank) const noexcept { return tables_[bank].as<float>(); }

 private:
  BandPlan plan_;
  unsigned workers_;
  std::array<LawMatrices, 2> matrices_;
  std::array<Pages, 2> tables_;
  MatchedFilters filters_;
};

}  // namespace tau0::cpu
