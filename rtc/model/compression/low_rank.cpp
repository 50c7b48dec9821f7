// A randomised singular value decomposition (Halko, Martinsson and Tropp, 2011) that adds a few directions at a time,
// so that its cost follows the rank and not the block's size.
#include "rtc/model/compression/low_rank.hpp"

#include <cmath>
#include <random>

namespace tau0::compression {
namespace {

using algebra::Dense;

constexpr std::size_t directions_at_once = 8;

double squared_norm(std::span<const double> values) {
  return std::transform_reduce(values.begin(), values.end(), values.begin(), 0.0);
}

/// Gram-Schmidt, twice over, since the rows are all but parallel. A row that nothing is left of stays zero.
void orthonormalise(Dense& rows) {
  for (std::size_t i = 0; i < rows.rows; ++i) {
    const std::span<double> row = rows.row(i);
    const double before = squared_norm(row);
    for (std::size_t turn = 0; turn < 2 * i; ++turn) {
      const std::span<const double> earlier = rows.row(turn % i);
      const double overlap = std::transform_reduce(row.begin(), row.end(), earlier.begin(), 0.0);
      for (std::size_t j = 0; j < row.size(); ++j) row[j] -= overlap * earlier[j];
    }
    const double after = squared_norm(row);
    algebra::scale(row, after > 1e-24 * before ? 1 / std::sqrt(after) : 0);
  }
}

/// Moves the strongest directions of the residual into the factors.
void extend(Factors& factors, Dense& residual, std::minstd_rand& random) {
  Dense weights(directions_at_once, residual.rows);
  for (double& weight : weights.values) weight = static_cast<double>(random()) - 0.5 * std::minstd_rand::max();
  Dense right = algebra::product(weights, residual);
  orthonormalise(right);
  const Dense left = algebra::product(right, transposed(residual));
  algebra::add_product(residual, transposed(left), right, -1);
  factors.left.append_rows(left);
  factors.right.append_rows(right);
}

}  // namespace

std::optional<Factors> factorise(Dense block, double allowed, std::size_t highest_rank) {
  Factors found{Dense(0, block.rows), Dense(0, block.columns)};
  std::minstd_rand random(1);
  double error = squared_norm(block.values);
  if (error <= allowed) return found;
  // Random directions are not the best ones, so some more are taken than seem to be needed.
  for (bool was_enough = false; !was_enough && error > allowed / 16;) {
    was_enough = error <= allowed;
    if (!was_enough && found.right.rows >= highest_rank + directions_at_once) return std::nullopt;
    extend(found, block, random);
    error = squared_norm(block.values);
  }
  auto [squares, directions] = algebra::eigensystem(algebra::product(found.left, transposed(found.left)));
  std::size_t rank = squares.size();
  while (rank > 0 && error + squares[rank - 1] <= allowed) error += squares[--rank];
  if (rank > highest_rank) return std::nullopt;
  directions.resize_rows(rank);
  return Factors{algebra::product(directions, found.left), algebra::product(directions, found.right)};
}

}  // namespace tau0::compression
