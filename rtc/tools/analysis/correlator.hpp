// Accumulates the covariance of a stream of vectors, at zero lag or at a time lag, in constant memory. Blocks of rows
// go through BLAS: syrk on one triangle, or gemm for a lag. The requested entries are summed separately for up to 16
// segments of the run, which gives jackknife errors for whatever is derived from them.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace tau0::analysis {

/// An entry of the covariance matrix. At a lag, `row` is in the earlier vector and `column` in the later.
struct Cell {
  std::uint32_t row = 0;
  std::uint32_t column = 0;
};

class Correlator {
 public:
  static constexpr std::size_t block_rows = 512;

  /// The segments are `first_segment` rows long at first, and double as the run goes on. Throws InputError if there is
  /// too little memory.
  Correlator(std::size_t width, std::size_t lag, std::vector<Cell> cells, std::size_t first_segment);

  /// `follows` is false after a gap. No product spans one.
  void add(std::span<const float> row, bool follows);
  /// Call this after the last row, and before the functions below.
  void finish();

  [[nodiscard]] std::span<const Cell> cells() const noexcept { return cells_; }
  /// How many products each entry is the mean of.
  [[nodiscard]] std::size_t count() const noexcept;
  [[nodiscard]] std::size_t segments() const noexcept { return segments_.size(); }
  /// For each cell, about the mean, over all segments or all but one.
  [[nodiscard]] std::vector<double> covariances(std::optional<std::size_t> left_out = {}) const;
  /// Likewise, but about each segment's own mean. The rest of the covariance is slower than a segment.
  [[nodiscard]] std::vector<double> covariances_within() const;

 private:
  struct Segment {
    std::size_t count = 0;
    std::vector<float> products;
    std::vector<double> earlier_sums, later_sums;

    void merge(const Segment& other);
  };

  void multiply();
  void fold();

  std::size_t width_;
  std::size_t lag_;
  std::vector<Cell> cells_;
  std::size_t segment_rows_;
  std::vector<float> origin_;  ///< The first row. It is subtracted from all, so that an offset costs no precision.
  std::vector<float> past_;    ///< A ring of `lag` rows.
  std::size_t run_ = 0;
  std::vector<float> earlier_, later_;
  std::size_t waiting_ = 0;
  std::vector<float> matrix_;
  Segment unfolded_;  ///< The count and the sums of what is in the matrix.
  std::vector<Segment> segments_;
};

/// The standard error of an estimate, from its values with each segment left out in turn.
double jackknife_error(std::span<const double> values);

}  // namespace tau0::analysis
