#include "rtc/base/algebra/riccati.hpp"

#include <utility>

namespace tau0::algebra {

// The doubling algorithm: step k gives the covariance after 2^k frames, and what is then left of the first state.
std::optional<Dense> solve_riccati(const Dense& transition, Dense information, Dense process_noise) {
  constexpr int most_doublings = 30;
  constexpr double negligible = 1e-14;
  Dense covariance = std::move(process_noise);
  Dense decay = transpose(transition);
  for (int step = 0; step < most_doublings; ++step) {
    Dense coupling = identity(decay.rows);
    add_product(coupling, information, covariance);
    Dense inverse = identity(decay.rows);
    if (!divide(inverse, std::move(coupling))) break;
    const Dense divided = product(decay, inverse);
    add_product(covariance, product(transposed(decay), covariance), product(inverse, decay));
    add_product(information, product(divided, information), transposed(decay));
    decay = product(divided, decay);
    if (dot(decay.values, decay.values) < negligible) return covariance;
  }
  return std::nullopt;
}

}  // namespace tau0::algebra
