#include "rtc/base/algebra/dense.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "rtc/base/algebra/riccati.hpp"
#include "rtc/base/algebra/routines.hpp"
#include "rtc/base/error.hpp"

namespace tau0::algebra {
namespace {

// Fortran goes by columns, so it sees each matrix transposed, and our lower triangle as its upper one. The lengths of
// its text arguments come last.
using Text = const char*;
using Integer = const int*;
using Real = const double*;
template <class T>
using Gemm = void(Text, Text, Integer, Integer, Integer, const T*, const T*, Integer, const T*, Integer, const T*, T*,
                  Integer, std::size_t, std::size_t);
template <class T>
using Syrk = void(Text, Text, Integer, Integer, const T*, const T*, Integer, const T*, T*, Integer, std::size_t,
                  std::size_t);
using Syevr = void(Text, Text, Text, Integer, double*, Integer, Real, Real, Integer, Integer, Real, int*, double*,
                   double*, Integer, int*, double*, Integer, int*, Integer, int*, std::size_t, std::size_t,
                   std::size_t);
using Posv = void(Text, Integer, Integer, double*, Integer, double*, Integer, int*, std::size_t);
using Gesv = void(Integer, Integer, double*, Integer, int*, double*, Integer, int*);

void require_fit(bool fits, const char* operation) {
  if (!fits) throw Error(fmt::format("the matrices of a {} do not fit each other", operation));
}

/// As `routine`, in the precision of T. Single precision takes one thread.
template <class Function, class T>
Function* blas_routine(const std::string& name, int first, int second, int third) {
  return std::is_same_v<T, float> ? routine<Function>(("s" + name).c_str(), 1, 1, 1)
                                  : routine<Function>(("d" + name).c_str(), first, second, third);
}

template <class T>
void gemm(std::span<T> sum, View<T> left, View<T> right, T weight) {
  require_fit(left.columns() == right.rows() && sum.size() == left.rows() * right.columns(), "product");
  if (sum.empty() || left.columns() == 0) return;
  const auto rows = static_cast<int>(left.rows());
  const auto columns = static_cast<int>(right.columns());
  const auto inner = static_cast<int>(left.columns());
  const auto left_stride = static_cast<int>(left.width);
  const auto right_stride = static_cast<int>(right.width);
  const T one = 1;
  blas_routine<Gemm<T>, T>("gemm_", rows, columns, inner)(
      right.is_transposed ? "T" : "N", left.is_transposed ? "T" : "N", &columns, &rows, &inner, &weight,
      right.values.data(), &right_stride, left.values.data(), &left_stride, &one, sum.data(), &columns, 1, 1);
}

template <class T>
void syrk(std::span<T> sum, View<T> rows, T weight) {
  require_fit(!rows.is_transposed && sum.size() == rows.width * rows.width, "Gram matrix");
  if (rows.values.empty()) return;
  const auto order = static_cast<int>(rows.width);
  const auto count = static_cast<int>(rows.height);
  const T one = 1;
  blas_routine<Syrk<T>, T>("syrk_", order, order, count)("U", "N", &order, &count, &weight, rows.values.data(), &order,
                                                         &one, sum.data(), &order, 1, 1);
}

}  // namespace

void add_product(Dense& sum, View<double> left, View<double> right, double weight) {
  require_fit(sum.rows == left.rows(), "product");
  gemm<double>(sum.values, left, right, weight);
}

void add_product(std::span<float> sum, View<float> left, View<float> right, float weight) {
  gemm(sum, left, right, weight);
}

Dense product(View<double> left, View<double> right) {
  Dense result(left.rows(), right.columns());
  add_product(result, left, right);
  return result;
}

void add_gram(Dense& sum, const Dense& rows, double weight) {
  require_fit(sum.rows == sum.columns, "Gram matrix");
  syrk<double>(sum.values, rows, weight);
}

void add_gram(std::span<float> sum, View<float> rows) {
  syrk(sum, rows, 1.0F);
}

Dense gram(const Dense& rows) {
  Dense sum(rows.columns, rows.columns);
  add_gram(sum, rows);
  mirror_lower(sum);
  return sum;
}

Dense identity(std::size_t order) {
  Dense result(order, order);
  for (std::size_t i = 0; i < order; ++i) result(i, i) = 1;
  return result;
}

Dense transpose(const Dense& matrix) {
  Dense result(matrix.columns, matrix.rows);
  for (std::size_t i = 0; i < matrix.rows; ++i) {
    for (std::size_t j = 0; j < matrix.columns; ++j) result(j, i) = matrix(i, j);
  }
  return result;
}

Dense select_columns(const Dense& matrix, std::span<const std::size_t> columns) {
  Dense picked(matrix.rows, columns.size());
  for (std::size_t row = 0; row < matrix.rows; ++row) {
    for (std::size_t i = 0; i < columns.size(); ++i) picked(row, i) = matrix(row, columns[i]);
  }
  return picked;
}

void mirror_lower(Dense& square) {
  constexpr std::size_t strip = 16;  // So that each cache line of the upper triangle is fetched once.
  for (std::size_t first = 0; first < square.rows; first += strip) {
    const std::size_t end = std::min(first + strip, square.rows);
    for (std::size_t i = 0; i < end; ++i) {
      for (std::size_t j = std::max(first, i + 1); j < end; ++j) square(i, j) = square(j, i);
    }
  }
}

Eigensystem eigensystem(Dense symmetric) {
  require_fit(symmetric.rows == symmetric.columns, "decomposition");
  if (symmetric.empty()) return {};
  // LAPACK gives the smallest first, and is quicker from its lower triangle.
  mirror_lower(symmetric);
  scale(symmetric.values, -1);
  Eigensystem result{std::vector<double>(symmetric.rows), Dense(symmetric.rows, symmetric.rows)};
  const auto order = static_cast<int>(symmetric.rows);
  std::vector<int> support(2 * symmetric.rows);
  std::vector<int> integer_work(10 * symmetric.rows);
  std::vector<double> work(1);
  const auto call = [&](int work_size) {
    const double no_bound = 0;
    const int no_index = 0;
    const auto integer_size = static_cast<int>(integer_work.size());
    int found = 0;
    int status = 0;
    routine<Syevr>("dsyevr_", order, order, order)(
        "V", "A", "L", &order, symmetric.values.data(), &order, &no_bound, &no_bound, &no_index, &no_index, &no_bound,
        &found, result.values.data(), result.vectors.values.data(), &order, support.data(), work.data(), &work_size,
        integer_work.data(), &integer_size, &status, 1, 1, 1);
    if (status != 0) throw Error(fmt::format("LAPACK could not decompose a matrix: dsyevr gave {}", status));
  };
  call(-1);
  work.resize(static_cast<std::size_t>(work[0]) +
              64 * (symmetric.rows + 65));  // The workspace query is too small for dormtr.
  call(static_cast<int>(work.size()));
  scale(result.values, -1);
  return result;
}

bool divide_by_positive(Dense& rows, Dense symmetric) {
  require_fit(symmetric.rows == symmetric.columns && rows.columns == symmetric.rows, "division");
  if (rows.empty()) return true;
  const auto order = static_cast<int>(symmetric.rows);
  const auto count = static_cast<int>(rows.rows);
  int status = 0;
  routine<Posv>("dposv_", order, order, std::max(order, count))("U", &order, &count, symmetric.values.data(), &order,
                                                                rows.values.data(), &order, &status, 1);
  return status == 0;
}

bool divide(Dense& rows, Dense square) {
  require_fit(square.rows == square.columns && rows.columns == square.rows, "division");
  if (rows.empty()) return true;
  const auto order = static_cast<int>(square.rows);
  const auto count = static_cast<int>(rows.rows);
  std::vector<int> pivots(square.rows);
  int status = 0;
  routine<Gesv>("dgesv_", order, order, std::max(order, count))(&order, &count, square.values.data(), &order,
                                                                pivots.data(), rows.values.data(), &order, &status);
  return status == 0;
}

}  // namespace tau0::algebra
