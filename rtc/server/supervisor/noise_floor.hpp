// Measures the scheduling jitter that the machine alone gives a thread on the engine's core.
#pragma once

#include "rtc/formats/report/report.hpp"
#include "rtc/server/supervisor/placement.hpp"

namespace tau0 {

/// On the first engine thread's core and at its priority, once the engine has left.
NoiseFloor measure_noise_floor(const Placement& placement, std::int64_t duration_ns);

}  // namespace tau0
