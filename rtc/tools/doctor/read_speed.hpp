// Times a plain read of memory on the engine's cores, with the engine's own loads and kind of pages.
#pragma once

#include "rtc/tools/doctor/facts.hpp"

namespace tau0::doctor {

/// Sets `facts.read`, or else `facts.no_read`. It takes `bytes`, or as many as are far too many for the caches.
void measure_read(const Placement& placement, double bytes, Facts& facts);

}  // namespace tau0::doctor
