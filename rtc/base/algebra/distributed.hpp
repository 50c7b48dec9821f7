// Large matrices whose rows are dealt out to the ranks of a process grid, and the Cholesky factorisation of one that is
// stored as a triangle. One process calls BLAS and LAPACK, and several call the same routines of PBLAS and ScaLAPACK.
#pragma once

#include <functional>

#include "rtc/base/algebra/dense.hpp"
#include "rtc/base/algebra/process_grid.hpp"

namespace tau0::algebra {

/// Gets the share of a step that is done.
using Progress = std::function<void(double)>;

/// Row-major, and zero at first. The ranks take turns at blocks of rows: ScaLAPACK's block-cyclic layout.
class DistributedMatrix {
 public:
  static constexpr std::size_t block_rows = 64;

  /// Whole rows, which follow each other in memory.
  struct RowBlock {
    std::size_t first = 0;
    std::size_t count = 0;
    std::size_t columns = 0;
    double* values = nullptr;

    /// By its number in the whole matrix.
    [[nodiscard]] std::span<double> row(std::size_t index) const {
      return {values + (index - first) * columns, columns};
    }
  };

  /// A rectangle of a matrix, or its transpose.
  struct Part {
    DistributedMatrix* matrix = nullptr;
    std::size_t first_row = 0;
    std::size_t rows = 0;
    std::size_t first_column = 0;
    std::size_t columns = 0;
    bool is_transposed = false;

    [[nodiscard]] Part transposed() const { return {matrix, first_column, columns, first_row, rows, !is_transposed}; }
    [[nodiscard]] Part some_rows(std::size_t first, std::size_t count) const {
      return {matrix, first_row + first, count, first_column, columns, is_transposed};
    }
  };

  DistributedMatrix(const ProcessGrid& grid, std::size_t rows, std::size_t columns);

  [[nodiscard]] const ProcessGrid& grid() const noexcept { return *grid_; }
  [[nodiscard]] std::size_t rows() const noexcept { return rows_; }
  [[nodiscard]] std::size_t columns() const noexcept { return own_.columns; }
  [[nodiscard]] Part whole() { return {this, 0, rows_, 0, own_.columns}; }
  /// This rank's rows.
  [[nodiscard]] Dense& own() noexcept { return own_; }
  [[nodiscard]] std::vector<RowBlock> own_blocks();
  /// Shows rank 0 each block of the whole matrix.
  void gather(const std::function<void(const RowBlock&)>& take);

 private:
  const ProcessGrid* grid_;
  std::size_t rows_;
  Dense own_;
};

/// A symmetric matrix, and then its factor L in L·Lᵀ, in one triangle: panels of rows that end with their diagonal.
class Cholesky {
 public:
  Cholesky(const ProcessGrid& grid, std::size_t order);
  /// What each rank needs for it.
  static double bytes(const ProcessGrid& grid, std::size_t order);

  /// To be filled, on and below the diagonal. The rows may reach past it, where they are not read.
  [[nodiscard]] std::vector<DistributedMatrix::RowBlock> own_blocks();
  /// False unless the matrix is positive definite.
  [[nodiscard]] bool factor(const Progress& progress);
  /// part = L⁻¹·part.
  void solve_lower(const DistributedMatrix::Part& part, const Progress& progress);
  /// part = L⁻ᵀ·part.
  void solve_upper(const DistributedMatrix::Part& part, const Progress& progress);

 private:
  std::vector<DistributedMatrix> panels_;
};

}  // namespace tau0::algebra
