// The covariance of a stream of vectors, with itself or with its own past, in memory that does not grow with the run.
// Blocks of rows go through BLAS: syrk on one triangle, or gemm for a lag. The entries that are asked for are kept
// apart for up to 16 stretches of the run, so that whatever is made of them can have a jackknife error.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace tau0::analysis {

/// Of a lagged covariance, `row` is in the earlier vector and `column` in the later.
struct Cell {
  std::uint32_t row = 0;
  std::uint32_t column = 0;
};

class Correlator {
 public:
  static constexpr std::size_t block_rows = 512;

  /// The stretches are `first_stretch` rows long at first, and double as the run goes on. Throws InputError if there is
  /// too little memory.
  Correlator(std::size_t width, std::size_t lag, std::vector<Cell> cells, std::size_t first_stretch);

  /// No lag reaches back to before a row that does not follow the last.
  void add(std::span<const float> row, bool follows);
  /// After the last row, and before all below.
  void finish();

  [[nodiscard]] std::span<const Cell> cells() const noexcept { return cells_; }
  /// How many products each entry is the mean of.
  [[nodiscard]] std::size_t count() const noexcept;
  [[nodiscard]] std::size_t stretches() const noexcept { return stretches_.size(); }
  /// For each cell, about the mean, over all stretches or all but one.
  [[nodiscard]] std::vector<double> covariances(std::optional<std::size_t> left_out = {}) const;
  /// Likewise, but about each stretch's own mean. The rest of the covariance is slower than a stretch.
  [[nodiscard]] std::vector<double> covariances_within() const;

 private:
  struct Stretch {
    std::size_t count = 0;
    std::vector<float> products;
    std::vector<double> earlier_sums, later_sums;

    void take_in(const Stretch& other);
  };

  void multiply();
  void fold();

  std::size_t width_;
  std::size_t lag_;
  std::vector<Cell> cells_;
  std::size_t stretch_rows_;
  std::vector<float> origin_;  ///< The first row. All are taken from it, so that an offset costs no digits.
  std::vector<float> past_;    ///< A ring of `lag` rows.
  std::size_t run_ = 0;
  std::vector<float> earlier_, later_;
  std::size_t waiting_ = 0;
  std::vector<float> matrix_;
  Stretch unfolded_;  ///< The count and the sums of what is in the matrix.
  std::vector<Stretch> stretches_;
};

/// The standard error of a figure, from its values with each stretch left out in turn.
double jackknife_error(std::span<const double> values);

}  // namespace tau0::analysis
