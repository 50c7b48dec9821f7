// Tells how far each slope is from each actuator, from the interaction matrix alone: slopes are neighbours if the same
// actuator moves them strongly. So it serves any sensor, in any order, and needs no layout of the mirror.
#pragma once

#include "rtc/tools/reconstruction/noise_model.hpp"

namespace tau0::reconstruction {

constexpr std::uint8_t outermost_ring = 255;

/// Ring 0 has the slopes that an actuator moves most, ring 1 their neighbours, and so on: about a pitch for each ring.
/// A slope or a column in which nothing stands out has no known place, so all its entries are in ring 0.
Entries<std::uint8_t> influence_rings(const NoiseModel& model);

}  // namespace tau0::reconstruction
