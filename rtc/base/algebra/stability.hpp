// The stability test of a discrete-time filter or closed loop.
#pragma once

#include <cmath>
#include <vector>

namespace tau0::algebra {

/// The Schur-Cohn test: whether all poles lie inside the unit circle. The denominator is in rising powers of 1/z.
inline bool is_stable(std::vector<double> denominator) {
  for (; denominator.size() > 1; denominator.pop_back()) {
    const double reflection = denominator.back() / denominator.front();
    if (!(std::abs(reflection) < 1)) return false;
    const std::vector<double> reversed(denominator.rbegin(), denominator.rend());
    for (std::size_t k = 0; k < reversed.size(); ++k) denominator[k] -= reflection * reversed[k];
  }
  return true;
}

}  // namespace tau0::algebra
