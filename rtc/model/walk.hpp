// One step of a DM's walk to another shape without the engine, as the supervisor and the guardian take it.
#pragma once

#include <span>
#include <vector>

#include "rtc/model/parameters.hpp"

namespace tau0 {

/// Where one mirror is to go, and its `ActuatorLimits` on the way.
struct WalkPlan {
  std::span<const float> goal;
  std::span<const float> steps;
  std::span<const float> low;
  std::span<const float> high;

  void clamp(std::span<float> shape) const noexcept;
  /// A shape that has arrived stays as it is.
  void step(std::span<float> shape) const noexcept;
};

/// The command that follows this one on the way to the goal; the same if it is there.
std::vector<float> step_to(const System& system, const Parameters& parameters, std::vector<float> command,
                           std::span<const float> goal);

/// The shape with its disabled and slaved actuators in their places, unless a coupled limit
/// forbids those.
std::vector<float> with_masks(const System& system, const Parameters& parameters, std::vector<float> shape);

}  // namespace tau0
