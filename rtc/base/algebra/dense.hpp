// Dense linear algebra in double precision, by BLAS and LAPACK. Never for the real-time path.
//
// The first call loads OpenBLAS, which briefly changes the environment. Small problems start no thread. Large ones take
// the processors that the calling thread may run on, or fewer if OPENBLAS_NUM_THREADS says so. One thread calls at a
// time.
#pragma once

#include <cstddef>
#include <numeric>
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
  void append_rows(const Dense& more) {
    rows += more.rows;
    values.insert(values.end(), more.values.begin(), more.values.end());
  }
};

/// A row-major matrix or its transpose, without a copy.
template <class T>
struct View {
  View(const Dense& matrix) : values(matrix.values), height(matrix.rows), width(matrix.columns) {}
  View(std::span<const T> all, std::size_t row_length)
      : values(all), height(all.size() / row_length), width(row_length) {}

  [[nodiscard]] std::size_t rows() const noexcept { return is_transposed ? width : height; }
  [[nodiscard]] std::size_t columns() const noexcept { return is_transposed ? height : width; }
  [[nodiscard]] View transposed(bool applies = true) const noexcept {
    View result = *this;
    result.is_transposed = is_transposed != applies;
    return result;
  }

  std::span<const T> values;
  std::size_t height;  ///< As stored.
  std::size_t width;
  bool is_transposed = false;
};

inline View<double> transposed(const Dense& matrix) {
  return View<double>(matrix).transposed();
}

/// Loads the library now, before other threads start, and gives its release and kernel. Throws Error without it.
std::string load_library();
/// For a benchmark, which loads it with each of its kernels in turn. The next call loads it again.
void unload_library();

/// sum += weight·left·right.
void add_product(Dense& sum, View<double> left, View<double> right, double weight = 1);
Dense product(View<double> left, View<double> right);
/// rowsᵀ·rows, with both triangles.
Dense gram(const Dense& rows);
Dense identity(std::size_t order);
/// A copy, unlike `transposed`.
Dense transpose(const Dense& matrix);
Dense select_columns(const Dense& matrix, std::span<const std::size_t> columns);

/// sum += weight·rowsᵀ·rows, on and below the diagonal only. `mirror_lower` completes it after the last call.
void add_gram(Dense& sum, const Dense& rows, double weight = 1);
void mirror_lower(Dense& square);

/// As above, in single precision and on one thread, for streams of telemetry. `sum` is row-major.
void add_product(std::span<float> sum, View<float> left, View<float> right, float weight = 1);
void add_gram(std::span<float> sum, View<float> rows);

struct Eigensystem {
  std::vector<double> values;  ///< The largest first.
  Dense vectors;               ///< A unit row for each.
};

/// Decomposes a symmetric matrix, given on and below its diagonal. It needs memory for one more such matrix.
Eigensystem eigensystem(Dense symmetric);

/// Replaces `rows` with rows·symmetric⁻¹. Returns false unless the matrix, given on and below its diagonal, is positive
/// definite.
[[nodiscard]] bool divide_by_positive(Dense& rows, Dense symmetric);

inline void scale(std::span<double> values, double factor) {
  for (double& value : values) value *= factor;
}

inline double dot(std::span<const double> left, std::span<const double> right) {
  return std::inner_product(left.begin(), left.end(), right.begin(), 0.0);
}

}  // namespace tau0::algebra
