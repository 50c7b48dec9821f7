#include <cmath>

#include "kernels/reference/stages.hpp"

namespace tau0::reference {

Values slopes_of_mirrors(const System& system, std::span<const float> interaction, double delay_frames,
                         const History& history) {
  const std::size_t actuators = system.actuator_count();
  const double whole = std::floor(delay_frames);
  const Values& newer = history.states[static_cast<std::size_t>(whole) - 1];
  const Values& older = history.states[static_cast<std::size_t>(std::ceil(delay_frames)) - 1];
  Values slopes(system.slope_count());
  for (std::size_t m = 0; m < system.mirrors.size(); ++m) {
    if (system.mirrors[m].offloaded_mirror) continue;
    for (std::size_t a = system.first_actuator(m); a < system.first_actuator(m + 1); ++a) {
      const double seen = std::lerp(newer[a], older[a], delay_frames - whole);
      for (std::size_t i = 0; i < slopes.size(); ++i) slopes[i] += interaction[i * actuators + a] * seen;
    }
  }
  return slopes;
}

Values reconstruct(const System& system, const Parameters& parameters, const Values& slopes, const History& history) {
  Values open_slopes = slopes;
  Values result(system.actuator_count());
  if (const PseudoOpenLoop& polc = parameters.pseudo_open_loop; polc.product && parameters.mode == LoopMode::closed) {
    std::ranges::transform(slopes, slopes_of_mirrors(system, *polc.interaction, polc.delay_frames, history),
                           open_slopes.begin(), std::minus());
    for (std::size_t m = 0; m < system.mirrors.size(); ++m) {
      if (!system.mirrors[m].offloaded_mirror)
        std::ranges::copy(system.part_of(m, std::span(history.states[0])), &result[system.first_actuator(m)]);
    }
  }
  for (std::size_t m = 0; m < system.mirrors.size(); ++m) {
    const Values& own = system.mirrors[m].offloaded_mirror ? slopes : open_slopes;
    for (std::size_t a = system.first_actuator(m); a < system.first_actuator(m + 1); ++a) {
      for (std::size_t i = 0; i < own.size(); ++i) result[a] += parameters.matrix->at(a, i) * own[i];
    }
  }
  remove_piston(system, result);
  return result;
}

}  // namespace tau0::reference
