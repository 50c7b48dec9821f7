// The words for the guard's standing faults.
#pragma once

#include "rtc/realtime/monitoring/guard.hpp"
#include "rtc/realtime/monitoring/journal.hpp"

namespace tau0 {

/// Raises an alarm for each fault that stands, and clears that of any other.
void update_fault_alarms(const System& system, const Guard& guard, Journal& journal);

}  // namespace tau0
