// `tau0 optimize`: proposes modal gains and notch filters, or tries them on a running controller, once or continually.
#pragma once

#include "rtc/tools/analysis/loop.hpp"
#include "rtc/tools/tuning/design.hpp"

namespace tau0::tuning {

struct OptimizeOptions {
  analysis::TelemetryOptions input;
  DesignLimits tuning;  ///< Its margin and notches. The rest comes from the loop.
  std::optional<std::string> out;
  bool applies = false;
  bool is_continuous = false;
};

/// Prints as it goes. Returns false if the one proposal that was tried did not stay in force.
bool optimize(OptimizeOptions options);

}  // namespace tau0::tuning
