#include "rtc/base/algebra/sparse.hpp"

#include <algorithm>
#include <array>

#include "rtc/base/wide_vectors.hpp"

namespace tau0::algebra {
namespace {

TAU0_WIDE_VECTORS void add_scaled_values(double* __restrict sum, const double* __restrict values, double weight,
                                         std::size_t count) noexcept {
  for (std::size_t i = 0; i < count; ++i) sum[i] += weight * values[i];
}

constexpr std::size_t register_columns = 32;

/// For so few columns that their sums stay in registers.
TAU0_WIDE_VECTORS void multiply_strip(std::span<const Sparse::Entry> row, const double* dense, std::size_t stride,
                                      double* product) noexcept {
  std::array<double, register_columns> sums{};
  for (const auto [column, value] : row) {
    const double* const values = dense + column * stride;
#pragma GCC unroll 32
    for (std::size_t i = 0; i < register_columns; ++i) sums[i] += value * values[i];
  }
  std::ranges::copy(sums, product);
}

}  // namespace

void add_scaled(std::span<double> sum, std::span<const double> values, double weight) noexcept {
  add_scaled_values(sum.data(), values.data(), weight, sum.size());
}

void multiply_row(std::span<const Sparse::Entry> row, std::span<const double> dense,
                  std::span<double> product) noexcept {
  std::size_t first = 0;
  for (; first + register_columns <= product.size(); first += register_columns)
    multiply_strip(row, &dense[first], product.size(), &product[first]);
  const std::span<double> rest = product.subspan(first);
  if (rest.empty()) return;
  std::ranges::fill(rest, 0);
  for (const auto [column, value] : row) add_scaled(rest, dense.subspan(column * product.size() + first), value);
}

}  // namespace tau0::algebra
