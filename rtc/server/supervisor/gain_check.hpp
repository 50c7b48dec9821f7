// Refuses a change to a gain that is most likely a slip of the hand.
#pragma once

#include "rtc/model/parameters.hpp"

namespace tau0 {

/// Throws InputError if the change raises some actuator's or mode's whole gain beyond what a loop can take.
void check_gains(const System& former, const Parameters& before, const System& system, const Parameters& next);

}  // namespace tau0
