// Approximates one block by the product of two thin factors. Off the loop.
#pragma once

#include <optional>

#include "rtc/base/algebra/dense.hpp"

namespace tau0::compression {

/// The block is about leftᵀ·right. Each row of `right` has unit length. Where the block has a row or a column of
/// zeros, so has the product.
struct Factors {
  algebra::Dense left;
  algebra::Dense right;
};

/// Of about the least rank, perhaps 0, for which the squares of the error add up to no more than `allowed`. Nothing if
/// that rank is above `highest_rank`.
std::optional<Factors> factorise(algebra::Dense block, double allowed, std::size_t highest_rank);

}  // namespace tau0::compression
