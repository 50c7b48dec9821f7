// Dense linear algebra in double precision, by BLAS and LAPACK. Never for the real-time path.
//
// The first call loads OpenBLAS, which briefly changes the environment. Small problems start no thread. Large ones take
// the processors that the calling thread may run on, or fewer if OPENBLAS_NUM_THREADS says so. One thread calls at a
// time.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

namespace tau0::algebra {

/// Row-major, and zero at first.
struct Dense {
  std::size_t rows = 0;
  std::size_t columns = 0;
  std::vector<double> values;

  Dense() = default;
  Dense(std::size_t row_count, std::size_t column_count)
      : rows(row_count), columns(column_count), values(row_count * column_count) {}

  [[nodiscard]] bool empty() const noexcept { return values.empty(); }
  double& operator()(std::size_t row, std::size_t column) noexcept { return values[row * columns + column]; }
  double operator()(std::size_t row, std::size_t column) const noexcept { return values[row * columns + column]; }
  [[nodiscard]] std::span<double> row(std::size_t index) noexcept { return {values.data() + index * columns, columns}; }
  [[nodiscard]] std::span<const double> row(std::size_t index) const noexcept {
    return {values.data() + index * columns, columns};
  }
  /// Drops the rows from this one on, or adds rows of zeros.
  void resize_rows(std::size_t count) {
    rows = count;
    values.resize(rows * columns);
  }
};

/// A factor of a product: a matrix, or its transpose without a copy.
struct Factor {
  Factor(const Dense& plain) : matrix(&plain) {}
  [[nodiscard]] std::size_t rows() const noexcept { return is_transposed ? matrix->columns : matrix->rows; }
  [[nodiscard]] std::size_t columns() const noexcept { return is_transposed ? matrix->rows : matrix->columns; }

  const Dense* matrix;
  bool is_transposed = false;
};

inline Factor transposed(const Dense& matrix) {
  Factor factor(matrix);
  factor.is_transposed = true;
  return factor;
}

/// Loads the library now, before other threads start, and gives its release and kernel. Throws Error without it.
std::string load_library();

/// sum += weight·left·right.
void add_product(Dense& sum, Factor left, Factor right, double weight = 1);
Dense product(Factor left, Factor right);

/// sum += weight·rowsᵀ·rows, on and below the diagonal only. `mirror_lower` completes it after the last call.
void add_gram(Dense& sum, const Dense& rows, double weight = 1);
void mirror_lower(Dense& square);

/// A view of single-precision rows, or of their transpose, for streams of telemetry. These take one thread.
struct Rows {
  std::span<const float> values;
  std::size_t width = 0;
  bool is_transposed = false;

  [[nodiscard]] std::size_t rows() const noexcept { return is_transposed ? width : values.size() / width; }
  [[nodiscard]] std::size_t columns() const noexcept { return is_transposed ? values.size() / width : width; }
};

inline Rows transposed(Rows rows) {
  return {rows.values, rows.width, !rows.is_transposed};
}

/// As above. `sum` is row-major.
void add_product(std::span<float> sum, Rows left, Rows right, float weight = 1);
void add_gram(std::span<float> sum, Rows rows);

struct Eigensystem {
  std::vector<double> values;  ///< The largest first.
  Dense vectors;               ///< A row of length 1 for each.
};

/// Of a symmetric matrix, given on and below its diagonal. It needs room for one more such matrix.
Eigensystem eigensystem(Dense symmetric);

/// Replaces `rows` with rows·symmetric⁻¹. Returns false unless the matrix, given on and below its diagonal, is positive
/// definite.
[[nodiscard]] bool divide_by_positive(Dense& rows, Dense symmetric);

}  // namespace tau0::algebra
