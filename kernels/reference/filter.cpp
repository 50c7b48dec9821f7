#include <algorithm>

#include "kernels/reference/stages.hpp"

namespace tau0::reference {

double feedback_gain(const Parameters& parameters, std::uint64_t closed_frames) noexcept {
  const double ramp =
      parameters.ramp_frames > 0 ? std::min(1.0, static_cast<double>(closed_frames + 1) / parameters.ramp_frames) : 1;
  return -ramp * parameters.gain;
}

// The integrator is the filter 1 / (1 − 1/z), and needs no case of its own.
Values filter(const System& system, const Parameters& parameters, const Values& input, const History& history) {
  Values result(input.size());
  for (std::size_t m = 0; m < system.mirrors.size(); ++m) {
    const MirrorLaw& law = parameters.law(m);
    for (std::size_t a = system.first_actuator(m); a < system.first_actuator(m + 1); ++a) {
      for (std::size_t k = 0; k < law.numerator.size(); ++k)
        result[a] += law.numerator[k] * (k == 0 ? input[a] : history.inputs[k - 1][a]);
      for (std::size_t k = 1; k < law.denominator.size(); ++k)
        result[a] -= (1 - parameters.leak) * law.denominator[k] * history.states[k - 1][a];
    }
  }
  return result;
}

}  // namespace tau0::reference
