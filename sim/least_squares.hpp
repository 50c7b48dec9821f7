// The regularised least-squares reconstructor of a sparse interaction matrix.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

namespace tau0::sim {

struct SparseEntry {
  std::uint32_t column;
  float value;
};
/// The entries of each row that are not zero.
using SparseMatrix = std::vector<std::vector<SparseEntry>>;

/// For slopes s, the command c has the least ‖D·c − s‖² + α·‖P·c‖².
struct LeastSquares {
  std::size_t actuators = 0;
  SparseMatrix interaction;     ///< D, slopes × actuators.
  SparseMatrix prior;           ///< P, with a column for each actuator.
  double penalty = 0;           ///< α, over the mean of DᵀD's diagonal.
  bool is_piston_free = false;  ///< Only commands that sum to zero are considered.
};

using RowSink = std::function<void(std::span<const float>)>;

/// Gives each actuator's row in turn. It is quick where actuators that share a row of D or P have numbers close
/// together, since the normal equations are then banded.
void solve(const LeastSquares& problem, const RowSink& take);

}  // namespace tau0::sim
