#include <algorithm>

#include "kernels/reference/stages.hpp"

namespace tau0::reference {

double feedback_gain(const Parameters& parameters, std::uint64_t closed_frames) noexcept {
  const double ramp =
      parameters.ramp_frames > 0 ? std::min(1.0, static_cast<double>(closed_frames + 1) / parameters.ramp_frames) : 1;
  return -ramp * parameters.gain;
}

// The integrator is the filter 1 / (1 − 1/z), and needs no case of its own.
double filter_one(const Parameters& parameters, const MirrorLaw& law, bool is_closed, double retention,
                  const Values& input, const History& history, std::size_t index) {
  if (!is_closed)
    return (1 - parameters.leak) * std::min(retention, 1 - parameters.open_leak) * history.states[0][index];
  double result = 0;
  for (std::size_t k = 0; k < law.numerator.size(); ++k)
    result += law.numerator[k] * (k == 0 ? input[index] : history.inputs[k - 1][index]);
  for (std::size_t k = 1; k < law.denominator.size(); ++k)
    result -= (1 - parameters.leak) * retention * law.denominator[k] * history.states[k - 1][index];
  return result;
}

Values filter(const System& system, const Parameters& parameters, Values& input, const History& history) {
  Values result(input.size());
  for (std::size_t m = 0; m < system.mirrors.size(); ++m) {
    const MirrorLaw& law = parameters.law(m);
    if (system.modes > 0 && !system.mirrors[m].offloaded_mirror) continue;
    for (std::size_t a = system.first_actuator(m); a < system.first_actuator(m + 1); ++a) {
      input[a] *= law.is_closed ? law.gain : 0;
      result[a] = filter_one(parameters, law, law.is_closed, 1, input, history, a);
    }
  }
  return result;
}

}  // namespace tau0::reference
