#include "rtc/tools/reconstruction/structure.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "rtc/base/statistics.hpp"

namespace tau0::reconstruction {
namespace {

constexpr std::size_t least_columns_to_judge = 16;

/// Some rows and columns of a matrix, each scaled to an rms of 1 by Sinkhorn's iteration.
class BalancedMatrix {
 public:
  BalancedMatrix(const Interaction& interaction, std::span<const std::size_t> slopes,
                 std::span<const std::size_t> columns)
      : interaction_(interaction), slopes_(slopes), columns_(columns), column_scales_(columns.size(), 1) {
    for (int round = 0; round < 4; ++round) {
      std::vector<double> powers(width());
      for (std::size_t r = 0; r < height(); ++r) {
        const std::vector<double> values = round == 0 ? with_scaled_columns(r) : row(r);
        for (std::size_t c = 0; c < width(); ++c) powers[c] += values[c] * values[c];
      }
      for (std::size_t c = 0; c < width(); ++c)
        column_scales_[c] *= std::sqrt(static_cast<double>(height()) / powers[c]);
    }
  }

  [[nodiscard]] std::size_t height() const noexcept { return slopes_.size(); }
  [[nodiscard]] std::size_t width() const noexcept { return columns_.size(); }
  [[nodiscard]] std::vector<double> row(std::size_t index) const {
    std::vector<double> values = with_scaled_columns(index);
    if (const double power = algebra::dot(values, values); power > 0)
      algebra::scale(values, std::sqrt(static_cast<double>(width()) / power));
    return values;
  }

 private:
  [[nodiscard]] std::vector<double> with_scaled_columns(std::size_t index) const {
    std::vector<double> values = column_scales_;
    for (std::size_t c = 0; c < width(); ++c) values[c] *= interaction_.at(slopes_[index], columns_[c]);
    return values;
  }

  Interaction interaction_;
  std::span<const std::size_t> slopes_;
  std::span<const std::size_t> columns_;
  std::vector<double> column_scales_;
};

/// A wavefront is continuous, so the slopes of neighbouring subapertures correlate; those of noise do not. This is a χ²
/// test of each row with the next, and with the next but one, since x and y may alternate.
bool has_correlated_neighbours(const BalancedMatrix& matrix) {
  std::array before{matrix.row(1), matrix.row(0)};
  std::array<double, 2> sums{};
  for (std::size_t r = 2; r < matrix.height(); ++r) {
    std::vector<double> row = matrix.row(r);
    for (std::size_t lag = 0; lag < sums.size(); ++lag)
      sums.at(lag) += std::pow(algebra::dot(row, before.at(lag)), 2) / static_cast<double>(matrix.width());
    before = {std::move(row), std::move(before[0])};
  }
  const auto pairs = static_cast<double>(matrix.height() - 2);
  return std::ranges::max(sums) > pairs + 5 * std::sqrt(2 * pairs);
}

std::vector<double> squared_singular_values(const BalancedMatrix& matrix) {
  constexpr std::size_t block_rows = 768;
  algebra::Dense gram(matrix.width(), matrix.width());
  for (std::size_t first = 0; first < matrix.height(); first += block_rows) {
    algebra::Dense block(std::min(block_rows, matrix.height() - first), matrix.width());
    for (std::size_t r = 0; r < block.rows; ++r) std::ranges::copy(matrix.row(first + r), block.row(r).begin());
    algebra::add_gram(gram, block);
  }
  std::vector<double> values = algebra::eigensystem(std::move(gram)).values;
  values.resize(std::min(matrix.height(), matrix.width()));
  return values;
}

/// For independent noise, the Marchenko-Pastur law fixes the spread of the squared singular values, and the Tracy-Widom
/// law the largest. The bounds are lopsided, because the scaling lowers both.
bool has_spectrum_of_noise(const BalancedMatrix& matrix) {
  const std::vector<double> values = squared_singular_values(matrix);
  const auto count = static_cast<double>(values.size());
  const auto longer = static_cast<double>(std::max(matrix.height(), matrix.width()));
  const double mean = std::accumulate(values.begin(), values.end(), 0.0) / count;
  const double spread = (algebra::dot(values, values) / count / (mean * mean) - 1) * longer / count;
  const double edge = std::sqrt(count) + std::sqrt(longer);
  const double largest = std::sqrt(values[0] / mean * longer) / edge;
  const double scatter = std::cbrt(1 / std::sqrt(count) + 1 / std::sqrt(longer)) / (2 * edge);
  return std::abs(spread - 1 + 2.7 / count) < 0.05 + 8 / count && largest > 1 - 5.9 * scatter &&
         largest < 1.02 + 4 * scatter;
}

}  // namespace

bool is_local(const Interaction& interaction, std::span<const std::size_t> slopes,
              std::span<const std::size_t> columns) {
  const BalancedMatrix matrix(interaction, slopes, columns);
  std::vector<double> kurtoses(matrix.width());
  for (std::size_t r = 0; r < matrix.height(); ++r) {
    const std::vector<double> row = matrix.row(r);
    for (std::size_t c = 0; c < row.size(); ++c)
      kurtoses[c] += row[c] * row[c] * row[c] * row[c] / static_cast<double>(matrix.height());
  }
  // Noise has 3, and Zernike modes 2 to 4. The quantile serves a mirror whose actuators are mostly dead.
  const double mean = std::accumulate(kurtoses.begin(), kurtoses.end(), 0.0) / static_cast<double>(kurtoses.size());
  return mean > 6.2 || quantile(kurtoses, 0.9) > 12;
}

bool looks_random(const Interaction& interaction, std::span<const std::size_t> slopes,
                  std::span<const std::size_t> columns) {
  if (slopes.size() < least_slopes_to_judge || columns.size() < least_columns_to_judge) return false;
  const BalancedMatrix matrix(interaction, slopes, columns);
  return !has_correlated_neighbours(matrix) && has_spectrum_of_noise(matrix);
}

}  // namespace tau0::reconstruction
