#include "sim/least_squares.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <utility>

#include "rtc/base/error.hpp"
#include "rtc/base/wide_vectors.hpp"

namespace tau0::sim {
namespace {

/// One entry of each of the right-hand sides that are solved together. They fit in the vector registers.
constexpr std::size_t block_width = 32;
using Block = std::array<double, block_width>;

/// A row of a lower triangle, from its first entry that is not zero to the diagonal.
struct BandRow {
  std::size_t first = 0;
  std::vector<double> values;
};

/// DᵀD + α·PᵀP, up to the diagonal.
std::vector<BandRow> normal_matrix(const LeastSquares& problem) {
  std::vector<BandRow> normal(problem.actuators);
  for (std::size_t i = 0; i < normal.size(); ++i) normal[i] = {i, {0}};
  const auto add_gram = [&](const SparseMatrix& matrix, double weight) {
    for (const auto& entries : matrix) {
      for (const SparseEntry& a : entries) {
        BandRow& row = normal[a.column];
        for (const SparseEntry& b : entries) {
          if (b.column < row.first)
            row.values.insert(row.values.begin(), std::exchange(row.first, b.column) - b.column, 0);
          if (b.column <= a.column) row.values[b.column - row.first] += weight * a.value * b.value;
        }
      }
    }
  };
  add_gram(problem.interaction, 1);
  double trace = 0;
  for (const BandRow& row : normal) trace += row.values.back();
  add_gram(problem.prior, problem.penalty * trace / static_cast<double>(normal.size()));
  return normal;
}

/// from − Σ factors[k]·blocks[k].
TAU0_WIDE_VECTORS Block subtract_products(const Block& from, std::span<const double> factors, const Block* blocks) {
  Block sum = from;
  for (std::size_t k = 0; k < factors.size(); ++k) {
    for (std::size_t j = 0; j < block_width; ++j) sum[j] -= factors[k] * blocks[k][j];
  }
  return sum;
}

/// L·Lᵀ of a banded matrix. L has the same band.
class BandedCholesky {
 public:
  explicit BandedCholesky(std::vector<BandRow> matrix) : lower_(std::move(matrix)), columns_(lower_.size()) {
    for (std::size_t i = 0; i < lower_.size(); ++i) {
      BandRow& row = lower_[i];
      for (std::size_t j = row.first; j <= i; ++j) {
        const BandRow& above = lower_[j];
        const std::size_t first = std::max(row.first, above.first);
        double& entry = row.values[j - row.first];
        entry -= std::transform_reduce(&row.values[first - row.first], &entry, &above.values[first - above.first], 0.0);
        if (j == i && !(entry > 0)) throw Error("the sensor and the prior leave a shape of the mirror undetermined");
        entry = j == i ? std::sqrt(entry) : entry / above.values.back();
        columns_[j].resize(i - j + 1);
        columns_[j].back() = entry;
      }
    }
  }

  /// Replaces the right-hand sides, which are zero before entry `first`, with the solutions.
  void solve(std::vector<Block>& x, std::size_t first) const {
    const auto substitute = [&](std::size_t i, std::span<const double> factors, std::size_t first_known) {
      x[i] = subtract_products(x[i], factors, x.data() + first_known);
      for (double& value : x[i]) value /= columns_[i].front();
    };
    for (std::size_t i = first; i < x.size(); ++i)
      substitute(i, std::span(lower_[i].values).first(i - lower_[i].first), lower_[i].first);
    for (std::size_t i = x.size(); i-- > 0;) substitute(i, std::span(columns_[i]).subspan(1), i + 1);
  }

 private:
  std::vector<BandRow> lower_;
  std::vector<std::vector<double>> columns_;  ///< Of L, from the diagonal down.
};

/// D·x, as `block_width` rows of slopes.
void multiply(const SparseMatrix& matrix, const std::vector<Block>& x, std::span<float> rows) {
  for (std::size_t i = 0; i < matrix.size(); ++i) {
    Block sum{};
    for (const SparseEntry& entry : matrix[i]) {
      for (std::size_t j = 0; j < block_width; ++j) sum[j] += entry.value * x[entry.column][j];
    }
    for (std::size_t j = 0; j < block_width; ++j) rows[j * matrix.size() + i] = static_cast<float>(sum[j]);
  }
}

}  // namespace

// With N the normal matrix, row a is D·N⁻¹·eₐ. Without piston, N⁻¹ becomes N⁻¹ − z·zᵀ/Σz, where z = N⁻¹·1.
void solve(const LeastSquares& problem, const RowSink& take) {
  const BandedCholesky factor(normal_matrix(problem));
  std::vector<Block> x(problem.actuators, Block{1});
  factor.solve(x, 0);
  std::vector<double> z(x.size());
  std::ranges::transform(x, z.begin(), [](const Block& block) { return block[0]; });
  const double piston_weight = problem.is_piston_free ? 1 / std::accumulate(z.begin(), z.end(), 0.0) : 0;

  const std::size_t slopes = problem.interaction.size();
  std::vector<float> rows(block_width * slopes);
  for (std::size_t first = 0; first < x.size(); first += block_width) {
    const std::size_t count = std::min(block_width, x.size() - first);
    std::ranges::fill(x, Block{});
    for (std::size_t j = 0; j < count; ++j) x[first + j][j] = 1;
    factor.solve(x, first);
    for (std::size_t i = 0; i < x.size(); ++i) {
      for (std::size_t j = 0; j < count; ++j) x[i][j] -= piston_weight * z[i] * z[first + j];
    }
    multiply(problem.interaction, x, rows);
    for (std::size_t j = 0; j < count; ++j) take(std::span(rows).subspan(j * slopes, slopes));
  }
}

}  // namespace tau0::sim
