// What keeps the projection of the modes out of the tail: the matrix's last bands, multiplied out with the modes' gains
// and the basis. So the modes can be projected before those bands have come, and their slopes then go straight to the
// actuators. Off the loop.
#pragma once

#include "kernels/cpu/table_banks.hpp"

namespace tau0::cpu {

/// There are two banks. As with the matrix, one thread may `provide` a fold while another takes the one in use.
class FoldBanks {
 public:
  FoldBanks(const TableBanks& tables, const Routines& routines, const System& system);

  /// Keeps the last columns of the matrix that has gone into this bank.
  void take_matrix(std::uint32_t matrix_bank, const Matrix& matrix);
  /// Returns the bank that has the set's fold, after filling the spare one if none did.
  std::uint32_t provide(std::uint32_t matrix_bank, const System& system, const Parameters& parameters);
  /// For the set that goes into this bank of the tables.
  void use(std::uint32_t table_bank, std::uint32_t fold_bank) noexcept {
    of_tables_.at(table_bank) = fold_bank;
    if (fold_bank != used_) used_ = fold_bank;
  }

  /// The number of bands if none is folded.
  [[nodiscard]] std::uint32_t first_band() const noexcept { return first_band_; }
  [[nodiscard]] std::uint32_t first_column() const noexcept { return first_column_; }
  /// A row for each column from that one on.
  [[nodiscard]] const RowBank& rows(std::uint32_t table_bank) const noexcept {
    return folds_[of_tables_[table_bank]].rows;
  }

 private:
  struct LastColumns {
    std::uint64_t serial = 0;
    std::vector<float> values;  ///< As `FoldWork` has them.
  };
  struct Fold {
    std::uint64_t serial = 0;  ///< Of its columns.
    std::vector<float> gains;
    RowBank rows;
  };

  const TableBanks& tables_;
  const Routines& routines_;
  std::uint32_t first_band_;
  std::uint32_t first_column_;
  std::array<LastColumns, 2> columns_;
  std::array<Fold, 2> folds_;
  std::array<std::uint32_t, 2> of_tables_{};
  std::uint32_t used_ = 0;
  std::uint64_t serial_ = 0;
  Pages strip_;
};

}  // namespace tau0::cpu
