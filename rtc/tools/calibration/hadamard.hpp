// A Hadamard matrix to measure with: its entries are ±1, and its columns are orthogonal.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace tau0::calibration {

/// It decides where a sensor's non-linear error ends up in the interaction matrix.
enum class HadamardKind : std::uint8_t {
  sylvester,  ///< The product of three columns is another, so it is in a few entries, which look like signal.
  paley,      ///< It spreads evenly over all entries, like noise.
};

class HadamardMatrix {
 public:
  HadamardMatrix(HadamardKind kind, std::size_t least_order);

  [[nodiscard]] HadamardKind kind() const noexcept {
    return signs_.empty() ? HadamardKind::sylvester : HadamardKind::paley;
  }
  [[nodiscard]] std::size_t order() const noexcept { return order_; }
  [[nodiscard]] float at(std::size_t row, std::size_t column) const noexcept;
  /// Replaces `order()` rows of any length with the transposed matrix times them.
  void multiply_transposed(std::span<float> rows) const;

 private:
  std::size_t order_;
  std::vector<float> signs_;         ///< Paley's: 1 for the quadratic residues of the order less 1, which is a prime.
  std::vector<std::size_t> places_;  ///< Paley's: of each row, and each column, before the shuffle.
};

}  // namespace tau0::calibration
