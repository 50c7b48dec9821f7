// Shapes of a mirror that follow from where its actuators are: Karhunen-Loève modes, and edges that follow their
// neighbours.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "rtc/base/algebra/dense.hpp"

namespace tau0::reconstruction {

/// Of an actuator. All mirrors take the same unit of length.
struct Place {
  std::size_t mirror = 0;
  double x = 0;
  double y = 0;
};

/// The orthonormal patterns that carry most of Kolmogorov turbulence at these places, the strongest first and a row
/// each. Each moves one mirror, and none has piston, so a mirror has one less than it has places.
algebra::Dense karhunen_loeve(std::span<const Place> places);

/// Drops the rest, given a count. Throws InputError if there are fewer modes, or none.
void keep_first(algebra::Dense& modes, std::optional<std::size_t> count);

/// A row for each leader: 1 at its own place, and its share of each other actuator of its mirror that it is among the
/// nearest to. `leaders` are indices of `places`.
algebra::Dense slaving(std::span<const Place> places, std::span<const std::size_t> leaders);

}  // namespace tau0::reconstruction
