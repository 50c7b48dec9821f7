// Refuses new limits that could harm a mirror.
#pragma once

#include "rtc/realtime/monitoring/guard.hpp"

namespace tau0 {

/// Throws Conflict if the mirrors' present shape cannot meet them without a jump.
void check_limits(const System& system, const Parameters& standing, const Parameters& next, std::vector<float> shape,
                  StandingFault refusal);
/// Only `max_difference` and `max_stroke`.
void check_coupled_limits(const System& system, const Parameters& before, const Parameters& next,
                          std::span<const float> shape);

/// For a whole configuration, which may be from before an operator has protected a mirror. Throws InputError.
void refuse_looser_limits(const System& system, const Parameters& standing, const Parameters& loaded);

}  // namespace tau0
