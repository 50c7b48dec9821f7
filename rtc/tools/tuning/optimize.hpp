// `tau0 optimize`: proposes modal gains and notch filters, or tries them on a running controller, once or continually.
#pragma once

#include "rtc/tools/analysis/loop.hpp"
#include "rtc/tools/tuning/design.hpp"

namespace tau0::tuning {

struct TuningOptions {
  std::optional<double> margin;  ///< A hard bound. Without it, the best integrator may have less than the usual margin.
  std::size_t notches = most_notches;
};

struct OptimizeOptions {
  analysis::TelemetryOptions input;
  TuningOptions tuning;
  std::optional<std::string> out;
  bool applies = false;
  bool is_continuous = false;
};

/// Prints as it goes. Returns false if the one proposal that was tried did not stay in force.
bool optimize(OptimizeOptions options);

}  // namespace tau0::tuning
