// Makes vectors orthonormal in their order, from their inner products alone, and leaves out those that add too little.
#pragma once

#include <functional>

#include "rtc/base/algebra/dense.hpp"

namespace tau0::reconstruction {

struct Orthonormalised {
  std::vector<std::size_t> kept;
  /// Kept × all: the weights that make each orthonormal vector of its own and the kept ones before it.
  algebra::Dense weights;
};

/// Receives the weights that a vector would get, with its own last. Large ones mean that it adds little.
using WeightTest = std::function<bool(std::span<const double> weights)>;

Orthonormalised gram_schmidt(const algebra::Dense& gram, const WeightTest& accepts);

/// Drops all from the first vector that was left out.
void keep_leading_run(Orthonormalised& result);

}  // namespace tau0::reconstruction
