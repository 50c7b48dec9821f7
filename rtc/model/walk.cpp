#include "rtc/model/walk.hpp"

#include "rtc/model/limits.hpp"

namespace tau0 {
namespace {

/// How far the active neighbours of a slaved actuator are from their flat.
float masters_mean(const MirrorLaw& law, std::span<const float> shape, std::span<const float> offset, std::size_t a) {
  float sum = 0;
  float masters = 0;
  for (std::size_t i = a; law.is_slaved(a) && i < law.neighbours.size(); i += shape.size()) {
    const auto b = static_cast<std::size_t>(law.neighbours[i]);
    if (!law.is_active(b)) continue;
    sum += shape[b] - offset[b];
    ++masters;
  }
  return sum / std::max(masters, 1.0F);
}

}  // namespace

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

std::vector<float> with_masks(const System& system, const Parameters& parameters, std::vector<float> shape) {
  const ActuatorLimits limits(system, parameters);
  for (std::size_t m = 0; m < system.mirrors.size(); ++m) {
    const MirrorLaw& law = parameters.law(m);
    const auto own = [&](std::span<const float> all) { return system.part_of(m, all); };
    std::vector<float> masked(own(shape).begin(), own(shape).end());
    for (std::size_t a = 0; a < masked.size(); ++a) {
      if (law.is_active(a)) continue;
      const float place = own(parameters.offset)[a] + masters_mean(law, own(shape), own(parameters.offset), a);
      masked[a] = std::max(std::min(place, own(limits.high)[a]), own(limits.low)[a]);
    }
    if (!coupled_excess(law, masked)) std::ranges::copy(masked, &shape[system.first_actuator(m)]);
  }
  return shape;
}

}  // namespace tau0
