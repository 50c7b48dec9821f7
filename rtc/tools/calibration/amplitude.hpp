// Finds how far to move a mirror, whatever its unit: by doubling, for as long as the slopes grow in proportion and
// the noise still matters.
#pragma once

#include <optional>
#include <string>

#include "rtc/tools/calibration/delay.hpp"
#include "rtc/tools/calibration/patterns.hpp"

namespace tau0::calibration {

/// Sums of squares over some slopes.
struct Powers {
  double signal = 0;  ///< Of a pattern.
  double noise = 0;   ///< Of one frame of push with one of pull.
};

/// The response to a few of the patterns at one amplitude.
struct ProbeResult {
  double amplitude = 0;
  Powers all;
  std::vector<Powers> sensors;
};

/// With `given` it only measures, and warns if that is beyond the linear range.
ProbeResult probe_amplitude(PokeSequencer& sequencer, const Patterns& patterns, const std::string& name,
                            const StepTiming& timing, double start, std::optional<double> given);

}  // namespace tau0::calibration
