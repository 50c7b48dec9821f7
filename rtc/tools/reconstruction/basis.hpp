// Makes the bases that follow from the actuators' positions: Karhunen-Loève (KL) modes, and the slaving of edges.
#pragma once

#include <optional>

#include "rtc/base/algebra/dense.hpp"

namespace tau0::reconstruction {

/// All mirrors take the same unit of length.
struct ActuatorPosition {
  std::size_t mirror = 0;
  double x = 0;
  double y = 0;
};

/// The KL modes of Kolmogorov turbulence at these positions: orthonormal rows, the strongest first. Each moves one
/// mirror, and none has piston, so a mirror has one mode less than it has actuators.
algebra::Dense karhunen_loeve(std::span<const ActuatorPosition> positions);

/// Drops the rest, given a count. Throws InputError if there are fewer modes, or none.
void keep_first(algebra::Dense& modes, std::optional<std::size_t> count);

/// The slaving matrix. It has a row for each master: 1 for itself, and its weight in each other actuator of its mirror
/// that it is among the nearest to. `masters` are indices of `positions`.
algebra::Dense slaving(std::span<const ActuatorPosition> positions, std::span<const std::size_t> masters);

}  // namespace tau0::reconstruction
