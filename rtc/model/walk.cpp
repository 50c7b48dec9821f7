#include "rtc/model/walk.hpp"

#include "rtc/model/limits.hpp"

namespace tau0 {

void WalkPlan::clamp(std::span<float> shape) const noexcept {
  for (std::size_t a = 0; a < shape.size(); ++a) shape[a] = std::clamp(shape[a], low[a], high[a]);
}

void WalkPlan::step(std::span<float> shape) const noexcept {
  step_toward(shape, goal, steps);
  clamp(shape);
}

std::vector<float> step_to(const System& system, const Parameters& parameters, std::vector<float> command,
                           std::span<const float> goal) {
  const ActuatorLimits limits(system, parameters);
  for (std::size_t m = 0; m < system.mirrors.size(); ++m) {
    const auto own = [&](std::span<const float> all) { return system.part_of(m, all); };
    const WalkPlan plan{own(goal), own(limits.walk_step), own(limits.low), own(limits.high)};
    plan.step(system.part_of(m, std::span(command)));
  }
  return command;
}

}  // namespace tau0
