#include "rtc/tools/reconstruction/gram_schmidt.hpp"

#include <algorithm>
#include <cmath>

namespace tau0::reconstruction {

Orthonormalised gram_schmidt(const algebra::Dense& gram, const WeightTest& accepts) {
  constexpr double rounding_share = 1e-10;  // Of a vector's square.
  Orthonormalised result{{}, algebra::Dense(gram.rows, gram.rows)};
  for (std::size_t k = 0; k < gram.rows; ++k) {
    const std::span<double> own = result.weights.row(result.kept.size()).first(k + 1);
    std::ranges::fill(own, 0.0);
    own[k] = 1;
    double square = gram(k, k);
    for (std::size_t row = 0; row < result.kept.size(); ++row) {
      const std::span<const double> earlier = result.weights.row(row).first(result.kept[row] + 1);
      const double shared = std::transform_reduce(earlier.begin(), earlier.end(), gram.row(k).begin(), 0.0);
      for (std::size_t j = 0; j < earlier.size(); ++j) own[j] -= shared * earlier[j];
      square -= shared * shared;
    }
    if (square <= rounding_share * gram(k, k)) continue;
    algebra::scale(own, 1 / std::sqrt(square));
    if (accepts(own)) result.kept.push_back(k);
  }
  result.weights.resize_rows(result.kept.size());
  return result;
}

void keep_leading_run(Orthonormalised& result) {
  while (!result.kept.empty() && result.kept.back() >= result.kept.size()) result.kept.pop_back();
  result.weights.resize_rows(result.kept.size());
}

}  // namespace tau0::reconstruction
