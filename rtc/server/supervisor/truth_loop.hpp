// The slow loop of a truth sensor: it integrates that sensor's mean slopes into an offset to the other sensors'
// references. docs/slow-loops.md has the law.
#pragma once

#include <memory>

#include "rtc/server/supervisor/slow_loop.hpp"

namespace tau0 {

/// The system must outlive it.
std::unique_ptr<SlowLoop> make_truth_loop(const System& system, std::size_t sensor);

/// Over the slopes of all sensors that have an offset.
double truth_offset_rms(const Parameters& set);

}  // namespace tau0
