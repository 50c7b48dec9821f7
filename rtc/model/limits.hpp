// What a parameter set allows the mirrors to do. docs/safety.md has the rules.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "rtc/model/parameters.hpp"

namespace tau0 {

/// A smaller share of the limit would be lost in the rounding of f32.
constexpr double least_step_share = 1e-6;
/// What an engine stays below a coupled limit by, for its rounding: of `limit`, and of `max_stroke`.
constexpr double difference_margin = 1e-6;
constexpr double stroke_margin = 2e-5;

/// For each actuator. A step is less the most that rounding can add to one.
struct ActuatorLimits {
  ActuatorLimits() = default;
  ActuatorLimits(const System& system, const Parameters& parameters);

  std::vector<float> low;
  std::vector<float> high;
  std::vector<float> step;       ///< Infinite without `max_step`.
  std::vector<float> walk_step;  ///< On the way to another shape: `max_step`, or else a share of the range.
};

/// Whether what an actuator may do depends on the last command of others, or on whether it is in use.
bool has_bounds(const Parameters& parameters) noexcept;

/// How one mirror's shape breaks its `max_difference` or `max_stroke`, if it does.
std::optional<std::string> coupled_excess(const MirrorLaw& law, std::span<const float> shape);

/// Real-time: moves a shape toward the goal, along a straight line and by at most these steps. Every limit is convex,
/// so one that both ends keep is kept on the way. True if it has arrived.
bool step_toward(std::span<float> shape, std::span<const float> goal, std::span<const float> steps) noexcept;

/// What the mirrors are taken to have before the first command: their safe shapes, or else their offsets.
std::vector<float> shape_at_start(const System& system, const Parameters& parameters);
/// Where the supervisor takes mirrors that have this command: the same shapes, but for those that `keep_shape`.
std::vector<float> parked_shape(const System& system, const Parameters& parameters, std::span<const float> command);

}  // namespace tau0
