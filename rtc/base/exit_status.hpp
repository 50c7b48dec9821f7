// The program's exit statuses.
#pragma once

namespace tau0 {

enum ExitStatus : int { done = 0, failed = 1, bad_input = 2, budget_missed = 3 };

}  // namespace tau0
