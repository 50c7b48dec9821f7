#include "rtc/tools/reconstruction/structure.hpp"

#include <algorithm>
#include <cmath>

#include "rtc/base/ranges.hpp"
#include "rtc/base/statistics.hpp"
#include "rtc/tools/reconstruction/significance.hpp"

namespace tau0::reconstruction {
namespace {

constexpr std::size_t most_judged_columns = 128;
/// Slopes may alternate between x and y, and between a camera's eight outputs.
constexpr std::size_t most_lag = 16;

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

/// Divides each row of `matrix` by the rms of that of `measure`. False if one of those is zero.
bool scale_rows(algebra::Dense& matrix, const algebra::Dense& measure) {
  for (std::size_t r = 0; r < matrix.rows; ++r) {
    const double power = algebra::dot(measure.row(r), measure.row(r));
    if (!(power > 0)) return false;
    algebra::scale(matrix.row(r), std::sqrt(static_cast<double>(measure.columns) / power));
  }
  return true;
}

/// Gives each column the same power in what the others cannot predict of it, which for noise is its own noise. False
/// if some have none.
bool scale_columns(algebra::Dense& matrix) {
  const auto [values, vectors] = algebra::eigensystem(algebra::gram(matrix));
  if (!(values.back() > 1e-11 * values[0])) return false;
  for (std::size_t c = 0; c < matrix.columns; ++c) {
    double precision = 0;
    for (std::size_t k = 0; k < values.size(); ++k) precision += vectors(k, c) * vectors(k, c) / values[k];
    for (std::size_t r = 0; r < matrix.rows; ++r) matrix(r, c) *= std::sqrt(precision);
  }
  return true;
}

/// A wavefront is continuous, so the slopes of neighbouring subapertures correlate; those of noise do not. This tests
/// the mean and the power of the products of each row, which has an rms of 1, with each of the next few.
bool has_correlated_neighbours(const algebra::Dense& matrix) {
  for (std::size_t lag = 1; lag <= most_lag; ++lag) {
    Regression mean;
    double squares = 0;
    for (std::size_t r = lag; r < matrix.rows; ++r) {
      const double product = algebra::dot(matrix.row(r), matrix.row(r - lag)) / std::sqrt(matrix.columns);
      mean.add(product, 1);
      squares += product * product;
    }
    if (std::abs(mean.sigmas()) > significant_sigmas || !is_chi_squared(squares, mean.power)) return true;
  }
  return false;
}

/// Likewise for one column, whatever the noise of each slope.
bool is_continuous(std::span<const double> values) {
  for (std::size_t lag = 1; lag <= most_lag; ++lag) {
    double sum = 0;
    double squares = 0;
    for (std::size_t s = lag; s < values.size(); ++s) {
      sum += values[s] * values[s - lag];
      squares += std::pow(values[s] * values[s - lag], 2);
    }
    if (std::abs(sum) > 4 * std::sqrt(squares)) return true;
  }
  return false;
}

/// The squared singular values of a matrix of so many rows, without the first few.
class Bulk {
 public:
  Bulk(std::span<const double> values, std::size_t rows, std::size_t skipped)
      : values_(values.subspan(skipped)), rows_(static_cast<double>(rows - skipped)) {}

  [[nodiscard]] bool has_outlier() const { return largest() > most_largest; }

  /// For independent noise, the Marchenko-Pastur law fixes their spread, and the Tracy-Widom law the largest. The
  /// bounds are lopsided, because the scaling lowers both.
  [[nodiscard]] bool is_noise() const {
    const double scatter = std::cbrt(1 / std::sqrt(count_) + 1 / std::sqrt(rows_)) / (2 * edge_);
    return !is_orthogonal() && spread() < usual_spread() + 0.05 + 8 / count_ && largest() > 1 - 5.9 * scatter &&
           largest() < most_largest + 4 * scatter;
  }

  /// The spread is a χ² variable, with a degree of freedom for each pair. Orthogonal modes have less.
  [[nodiscard]] bool is_orthogonal() const {
    return spread() <= usual_spread() * std::pow(std::max(0.0, 1 - 2.4 / count_), 3) - 0.05;
  }

 private:
  static constexpr double most_largest = 1.02;

  [[nodiscard]] double spread() const {
    return (algebra::dot(values_, values_) / count_ / (mean_ * mean_) - 1) * rows_ / count_;
  }
  [[nodiscard]] double usual_spread() const { return std::max(0.0, 1 - 2.7 / count_); }

  /// As a share of the edge of the Marchenko-Pastur law.
  [[nodiscard]] double largest() const { return std::sqrt(values_[0] / mean_ * rows_) / edge_; }

  std::span<const double> values_;
  double rows_;
  double count_ = static_cast<double>(values_.size());
  double mean_ = std::accumulate(values_.begin(), values_.end(), 0.0) / count_;
  double edge_ = std::sqrt(count_) + std::sqrt(rows_);
};

bool has_spectrum_of_noise(const BalancedMatrix& matrix) {
  constexpr std::size_t block_rows = 768;
  algebra::Dense gram(matrix.width(), matrix.width());
  for (std::size_t first = 0; first < matrix.height(); first += block_rows) {
    algebra::Dense block(std::min(block_rows, matrix.height() - first), matrix.width());
    for (std::size_t r = 0; r < block.rows; ++r) std::ranges::copy(matrix.row(first + r), block.row(r).begin());
    algebra::add_gram(gram, block);
  }
  std::vector<double> values = algebra::eigensystem(std::move(gram)).values;
  values.resize(std::min(matrix.height(), matrix.width()));
  return Bulk(values, std::max(matrix.height(), matrix.width()), 0).is_noise();
}

/// Drops the first columns, whose powers these are. Each row grows to what a fit to the other rows would have left of
/// it, or one that made a pattern by itself would seem to have no noise.
algebra::Dense without_patterns(const algebra::Dense& components, std::span<const double> powers) {
  algebra::Dense rest(components.rows, components.columns - powers.size());
  for (std::size_t r = 0; r < rest.rows; ++r) {
    double leverage = 0;
    for (std::size_t k = 0; k < powers.size(); ++k) leverage += components(r, k) * components(r, k) / powers[k];
    std::ranges::copy(components.row(r).subspan(powers.size()), rest.row(r).begin());
    algebra::scale(rest.row(r), 1 / std::max(1 - leverage, 1e-9));
  }
  return rest;
}

/// At most half as many as there are slopes, evenly spread, and of length 1.
algebra::Dense some_columns(const Interaction& interaction, std::span<const std::size_t> slopes,
                            std::span<const std::size_t> columns) {
  algebra::Dense some(std::min({columns.size(), most_judged_columns, slopes.size() / 2}), slopes.size());
  for (std::size_t c = 0; c < some.rows; ++c) {
    for (std::size_t s = 0; s < slopes.size(); ++s)
      some(c, s) = interaction.at(slopes[s], columns[c * columns.size() / some.rows]);
    algebra::scale(some.row(c), 1 / std::sqrt(algebra::dot(some.row(c), some.row(c))));
  }
  return transpose(some);
}

/// Orthonormal columns with the same span.
algebra::Dense whitened(const algebra::Dense& matrix) {
  auto [values, vectors] = algebra::eigensystem(algebra::gram(matrix));
  std::erase_if(values, [least = 1e-10 * values[0]](double value) { return value <= least; });
  vectors.resize_rows(values.size());
  for (std::size_t k = 0; k < values.size(); ++k) algebra::scale(vectors.row(k), 1 / std::sqrt(values[k]));
  return algebra::product(matrix, transposed(vectors));
}

/// Neighbours may be stored anywhere. They give the products of all pairs of rows a higher kurtosis than random
/// directions have. This takes every `step`th row, each of which has an rms of 1.
bool has_related_rows(const algebra::Dense& matrix, std::size_t step) {
  double pairs = 0;
  double squares = 0;
  double fourths = 0;
  for (std::size_t r = 0; r < matrix.rows; r += step) {
    for (std::size_t other = 0; other < r; other += step) {
      const double square = std::pow(algebra::dot(matrix.row(r), matrix.row(other)), 2);
      ++pairs;
      squares += square;
      fourths += square * square;
    }
  }
  const auto columns = static_cast<double>(matrix.columns);
  const double excess = fourths * pairs / (squares * squares) - 3 * columns / (columns + 2);
  // Whitening raises it by about one standard deviation.
  return excess > (significant_sigmas + 1) * std::sqrt(24 / pairs);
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

// Patterns would sway the scales, so those come from what is left without them, in turns.
std::optional<std::size_t> patterns_in_noise(const Interaction& interaction, std::span<const std::size_t> slopes,
                                             std::span<const std::size_t> columns) {
  if (slopes.size() < least_slopes_to_judge) return std::nullopt;
  algebra::Dense matrix = some_columns(interaction, slopes, columns);
  algebra::Dense rest = matrix;
  std::size_t patterns = 0;
  std::vector<double> spectrum;
  std::vector<double> strongest;
  for (int round = 0; round < 4; ++round) {
    if (!scale_rows(matrix, rest) || !scale_columns(matrix)) return std::nullopt;
    const auto [values, vectors] = algebra::eigensystem(algebra::gram(matrix));
    for (patterns = 0; 2 * (patterns + 1) < values.size() && Bulk(values, matrix.rows, patterns).has_outlier();)
      ++patterns;
    spectrum = values;
    strongest = algebra::product(matrix, {vectors.row(0), 1}).values;
    rest = without_patterns(algebra::product(matrix, transposed(vectors)), std::span(values).first(patterns));
  }
  if (!scale_rows(rest, rest) || has_correlated_neighbours(rest)) return std::nullopt;
  // Else they may be just the start of a spectrum that falls steadily, which all columns together show best.
  const bool are_distinct =
      patterns > 0 && (spectrum[patterns - 1] > 4 * spectrum[patterns] || is_continuous(strongest));
  if (are_distinct) return Bulk(spectrum, matrix.rows, patterns).is_noise() ? std::optional(patterns) : std::nullopt;
  return has_spectrum_of_noise({interaction, slopes, columns}) ? std::optional<std::size_t>(0) : std::nullopt;
}

// The rows are scaled and the columns whitened in turns, as in Tyler's estimator of a covariance.
MixedNoise mixed_noise_in(const Interaction& interaction, std::span<const std::size_t> slopes,
                          std::span<const std::size_t> columns) {
  constexpr std::size_t most_paired_rows = 2048;
  constexpr std::size_t least_telling_columns = 24;
  if (slopes.size() < least_slopes_to_judge) return MixedNoise::ruled_out;
  algebra::Dense matrix = some_columns(interaction, slopes, columns);
  if (!scale_rows(matrix, matrix) ||
      Bulk(algebra::eigensystem(algebra::gram(matrix)).values, matrix.rows, 0).is_orthogonal())
    return MixedNoise::ruled_out;
  for (int round = 0; round < 4; ++round) {
    matrix = whitened(matrix);
    if (!scale_rows(matrix, matrix)) return MixedNoise::ruled_out;
  }
  const std::size_t step = 1 + (matrix.rows - 1) / most_paired_rows;
  if (has_correlated_neighbours(matrix) || has_related_rows(matrix, step)) return MixedNoise::ruled_out;
  // Related rows stand out by the square of the columns, and by the share of the rows that are taken.
  const bool would_tell = matrix.columns * matrix.columns >= least_telling_columns * least_telling_columns * step;
  return would_tell ? MixedNoise::certain : MixedNoise::possible;
}

bool is_wavefront(const Interaction& interaction, std::span<const std::size_t> slopes, std::size_t column) {
  const auto values = mapped(slopes, [&](std::size_t slope) -> double { return interaction.at(slope, column); });
  return is_continuous(values);
}

}  // namespace tau0::reconstruction
