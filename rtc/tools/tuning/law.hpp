// Between a controller's parameters and the one filter, one delay and modal gains that tuning works with.
#pragma once

#include <filesystem>

#include "rtc/formats/config/update.hpp"
#include "rtc/tools/analysis/input.hpp"
#include "rtc/tools/tuning/design.hpp"
#include "rtc/tools/tuning/modes.hpp"

namespace tau0::tuning {

struct Law {
  Filter filter;
  double delay_frames = 0;
  std::vector<double> gains;
  std::vector<std::size_t> mirrors;  ///< Those that the matrix drives.
};

/// Throws InputError for a pseudo open loop, or unless those mirrors have the same filter and delay.
Law law_of(const analysis::Loop& loop, const Modes& modes);

/// The loop's parameters with this design. The controller's gain becomes the highest mode's, and the matrix has the
/// others' shares of that. A new filter holds the leak, which the controller would apply to a notch's poles too.
Parameters with_design(const analysis::Loop& loop, const Modes& modes, const Law& law, const Design& design,
                       double sensor_gain);

/// What gives a controller the gain, leak, filters and matrix of a set. It writes the matrix to `path`.
std::vector<Setting> settings_of(const System& system, const Parameters& parameters, const std::filesystem::path& path);

}  // namespace tau0::tuning
