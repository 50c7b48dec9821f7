// The weighted least-squares fit of a few responses to slopes.
#pragma once

#include <optional>

#include "rtc/base/algebra/dense.hpp"

namespace tau0::reconstruction {

/// `responses` has a row for each unknown, and so has the result, which takes slopes to the unknowns. Nothing if the
/// slopes that have a weight cannot tell the responses apart.
inline std::optional<algebra::Dense> weighted_fit(const algebra::Dense& responses, std::span<const double> weights) {
  if (responses.rows == 0) return responses;
  algebra::Dense weighted = transpose(responses);
  for (std::size_t slope = 0; slope < weighted.rows; ++slope) algebra::scale(weighted.row(slope), weights[slope]);
  if (!divide_by_positive(weighted, product(responses, weighted))) return std::nullopt;
  return transpose(weighted);
}

}  // namespace tau0::reconstruction
