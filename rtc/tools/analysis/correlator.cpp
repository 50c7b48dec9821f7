#include "rtc/tools/analysis/correlator.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "rtc/base/algebra/dense.hpp"
#include "rtc/base/memory_check.hpp"
#include "rtc/base/wide_vectors.hpp"

namespace tau0::analysis {
namespace {

constexpr std::size_t most_segments = 16;
constexpr std::size_t most_unfolded_rows = 16'384;  // Longer sums would lose precision in f32.

TAU0_WIDE_VECTORS void shift_row(std::span<const float> row, std::span<const float> origin, std::span<float> shifted,
                                 std::span<double> sums) {
  for (std::size_t i = 0; i < row.size(); ++i) {
    shifted[i] = row[i] - origin[i];
    sums[i] += shifted[i];
  }
}

template <class Sum, class Term>
void add_each(std::vector<Sum>& sums, const std::vector<Term>& terms) {
  sums.resize(std::max(sums.size(), terms.size()));
  for (std::size_t i = 0; i < terms.size(); ++i) sums[i] += terms[i];
}

}  // namespace

void Correlator::Segment::merge(const Segment& other) {
  count += other.count;
  add_each(products, other.products);
  add_each(earlier_sums, other.earlier_sums);
  add_each(later_sums, other.later_sums);
}

Correlator::Correlator(std::size_t width, std::size_t lag, std::vector<Cell> cells, std::size_t first_segment)
    : width_(width), lag_(lag), cells_(std::move(cells)), segment_rows_(first_segment) {
  require_memory(sizeof(float) * static_cast<double>(width * width + most_segments * cells_.size()),
                 fmt::format("the covariance of {} values", width), "analyse it on a larger machine");
  for (Cell& cell : cells_) {
    if (lag == 0 && cell.row < cell.column) std::swap(cell.row, cell.column);
  }
  past_.resize(lag * width);
  later_.resize(block_rows * width);
  earlier_.resize(lag == 0 ? 0 : later_.size());
  matrix_.resize(width * width);
  unfolded_ = {0, {}, std::vector<double>(width), std::vector<double>(width)};
}

void Correlator::add(std::span<const float> row, bool follows) {
  if (origin_.empty()) origin_.assign(row.begin(), row.end());
  if (!follows) run_ = 0;
  const auto slot = [&](std::vector<float>& rows, std::size_t n) {
    return std::span(rows).subspan(n * width_, width_);
  };
  if (run_ >= lag_) {
    if (lag_ > 0) shift_row(slot(past_, run_ % lag_), origin_, slot(earlier_, waiting_), unfolded_.earlier_sums);
    shift_row(row, origin_, slot(later_, waiting_), unfolded_.later_sums);
    ++waiting_;
    ++unfolded_.count;
  }
  if (lag_ > 0) std::ranges::copy(row, slot(past_, run_ % lag_).begin());
  ++run_;

  const std::size_t begun = segments_.empty() ? 0 : segments_.back().count % segment_rows_;
  if (begun + unfolded_.count == segment_rows_ || unfolded_.count == most_unfolded_rows) fold();
  if (waiting_ == block_rows) multiply();
}

void Correlator::multiply() {
  const auto filled = [&](std::span<const float> rows) { return algebra::View(rows.first(waiting_ * width_), width_); };
  if (lag_ == 0) {
    algebra::add_gram(matrix_, filled(later_));
  } else {
    algebra::add_product(matrix_, filled(earlier_).transposed(), filled(later_));
  }
  waiting_ = 0;
}

void Correlator::fold() {
  multiply();
  if (segments_.empty() || segments_.back().count == segment_rows_) segments_.emplace_back();
  if (lag_ == 0) unfolded_.earlier_sums = unfolded_.later_sums;
  Segment& segment = segments_.back();
  segment.merge(unfolded_);
  segment.products.resize(cells_.size());
  for (std::size_t c = 0; c < cells_.size(); ++c)
    segment.products[c] += matrix_[cells_[c].row * width_ + cells_[c].column];
  for (const Cell& cell : cells_) matrix_[cell.row * width_ + cell.column] = 0;  // The rest is never read.
  unfolded_ = {0, {}, std::vector<double>(width_), std::vector<double>(width_)};

  if (segments_.size() < most_segments || segment.count < segment_rows_) return;
  for (std::size_t s = 0; s < most_segments / 2; ++s) {
    segments_[2 * s].merge(segments_[2 * s + 1]);
    std::swap(segments_[s], segments_[2 * s]);
  }
  segments_.resize(most_segments / 2);
  segment_rows_ *= 2;
}

void Correlator::finish() {
  if (unfolded_.count > 0) fold();
  // The jackknife assumes segments of equal length.
  if (segments_.size() > 1 && 2 * segments_.back().count < segment_rows_) {
    segments_[segments_.size() - 2].merge(segments_.back());
    segments_.pop_back();
  }
  for (std::vector<float>* buffer : {&matrix_, &earlier_, &later_}) *buffer = std::vector<float>();
}

std::size_t Correlator::count() const noexcept {
  std::size_t rows = 0;
  for (const Segment& segment : segments_) rows += segment.count;
  return rows;
}

std::vector<double> Correlator::covariances(std::optional<std::size_t> left_out) const {
  std::vector<double> result(cells_.size());
  std::vector<double> earlier;
  std::vector<double> later;
  double rows = 0;
  for (std::size_t s = 0; s < segments_.size(); ++s) {
    if (s == left_out) continue;
    rows += static_cast<double>(segments_[s].count);
    add_each(result, segments_[s].products);
    add_each(earlier, segments_[s].earlier_sums);
    add_each(later, segments_[s].later_sums);
  }
  for (std::size_t c = 0; rows > 0 && c < cells_.size(); ++c)
    result[c] = (result[c] - earlier[cells_[c].row] * later[cells_[c].column] / rows) / rows;
  return result;
}

std::vector<double> Correlator::covariances_within() const {
  std::vector<double> result(cells_.size());
  const auto all_rows = static_cast<double>(count());
  for (const Segment& segment : segments_) {
    const auto rows = static_cast<double>(segment.count);
    for (std::size_t c = 0; c < cells_.size(); ++c) {
      const double of_means = segment.earlier_sums[cells_[c].row] * segment.later_sums[cells_[c].column] / rows;
      result[c] += (segment.products[c] - of_means) / all_rows;
    }
  }
  return result;
}

double jackknife_error(std::span<const double> values) {
  const auto count = static_cast<double>(values.size());
  const double mean = std::accumulate(values.begin(), values.end(), 0.0) / count;
  double squares = 0;
  for (const double value : values) squares += (value - mean) * (value - mean);
  return std::sqrt(squares * (count - 1) / count);
}

}  // namespace tau0::analysis
