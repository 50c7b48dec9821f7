// Works out what another controller's loop was, in tau0's terms, from a sample of its telemetry: the control law, the
// delay, the flat, and the signs, scales and orders of its arrays. What stays unknown becomes one of `Loop::obstacles`.
#pragma once

#include "rtc/tools/analysis/law_fit.hpp"

namespace tau0::analysis {

struct OutsideLoop {
  Loop loop;
  std::vector<std::size_t> slope_order;  ///< For each of the loop's slopes, where the files have it.
  std::vector<double> slope_signs;       ///< For each of them: −1 if the files have it negated, and else 1.
  std::vector<double> slope_zero;        ///< To be subtracted, in the files' order; or empty.
  LawFit law;                            ///< In the files' order. It has no outputs if the loop was open.
  /// Each actuator's extremes in the sample.
  std::vector<double> lowest, highest;
};

/// Throws InputError if the slopes, the commands and the matrices cannot be of one loop.
OutsideLoop identify_loop(const OutsideTelemetry& telemetry, const TelemetryOptions& options);

/// One of its steps: it sets the loop's sensors, optics, `slope_order` and `slope_signs`. `open_loop` is frames ×
/// slopes, centred and in the files' order. The loop's mirrors must be there.
void describe_sensors(const OutsideTelemetry& telemetry, const TelemetryOptions& options,
                      const algebra::Dense& open_loop, OutsideLoop& found);

}  // namespace tau0::analysis
