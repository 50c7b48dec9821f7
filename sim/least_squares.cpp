#include "sim/least_squares.hpp"

#include <algorithm>

#include "rtc/base/algebra/dense.hpp"
#include "rtc/base/error.hpp"

namespace tau0::sim {

std::vector<float> damped_inverse(std::span<const float> interaction, std::size_t actuators, double damping) {
  const std::size_t slopes = interaction.size() / actuators;
  algebra::Dense solutions(slopes, actuators);
  std::ranges::copy(interaction, solutions.values.begin());
  algebra::Dense normal(actuators, actuators);
  algebra::add_gram(normal, solutions);
  double trace = 0;
  for (std::size_t i = 0; i < actuators; ++i) trace += normal(i, i);
  for (std::size_t i = 0; i < actuators; ++i) normal(i, i) += damping * trace / static_cast<double>(actuators);
  if (!algebra::divide_by_positive(solutions, std::move(normal)))
    throw Error("LAPACK could not invert the interaction matrix");

  std::vector<float> inverse(solutions.values.size());
  for (std::size_t i = 0; i < inverse.size(); ++i) {
    inverse[i % actuators * slopes + i / actuators] = static_cast<float>(solutions.values[i]);
  }
  return inverse;
}

}  // namespace tau0::sim
