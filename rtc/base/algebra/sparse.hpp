// A sparse matrix, as compressed rows, and its products with dense ones.
#pragma once

#include <cstddef>
#include <numeric>
#include <span>
#include <vector>

namespace tau0::algebra {

struct Sparse {
  struct Entry {
    std::size_t column = 0;
    double value = 0;
  };

  std::vector<Entry> entries;
  std::vector<std::size_t> starts{0};  ///< Of each row's entries, and of those that the next row will have.

  [[nodiscard]] std::size_t rows() const noexcept { return starts.size() - 1; }
  [[nodiscard]] std::span<const Entry> row(std::size_t index) const noexcept {
    return {entries.data() + starts[index], entries.data() + starts[index + 1]};
  }
  /// Makes a row of the entries that were added since the last.
  void end_row() { starts.push_back(entries.size()); }

  /// sum += weight·row.
  void add_row(std::size_t index, double weight, std::span<double> sum) const noexcept {
    for (const Entry& entry : row(index)) sum[entry.column] += weight * entry.value;
  }

  /// The transpose of `count` rows from `first` on. The matrix has so many columns.
  [[nodiscard]] Sparse transpose(std::size_t first, std::size_t count, std::size_t columns) const {
    Sparse result{std::vector<Entry>(starts[first + count] - starts[first]), std::vector<std::size_t>(columns + 1)};
    for (std::size_t at = starts[first]; at < starts[first + count]; ++at) ++result.starts[entries[at].column];
    std::partial_sum(result.starts.begin(), result.starts.end(), result.starts.begin());
    for (std::size_t index = count; index-- > 0;) {
      for (const Entry& entry : row(first + index))
        result.entries[--result.starts[entry.column]] = {index, entry.value};
    }
    return result;
  }
};

/// sum += weight·values, over the length of `sum`.
void add_scaled(std::span<double> sum, std::span<const double> values, double weight) noexcept;
/// product = row·dense, for a row-major matrix with as many columns as `product`.
void multiply_row(std::span<const Sparse::Entry> row, std::span<const double> dense,
                  std::span<double> product) noexcept;

}  // namespace tau0::algebra
