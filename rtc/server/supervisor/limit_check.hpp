// Refuses new limits that the mirrors' present shape cannot meet without a jump. These throw Conflict.
#pragma once

#include "rtc/realtime/monitoring/guard.hpp"

namespace tau0 {

void check_limits(const System& system, const Parameters& standing, const Parameters& next, std::vector<float> shape,
                  StandingFault refusal);
/// Only `max_difference` and `max_stroke`.
void check_coupled_limits(const System& system, const Parameters& before, const Parameters& next,
                          std::span<const float> shape);

}  // namespace tau0
