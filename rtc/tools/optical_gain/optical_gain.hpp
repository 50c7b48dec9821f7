// tau0 calibrate optical-gain: measures a closed loop's optical gains, and compensates them once or for good.
#pragma once

#include "rtc/tools/optical_gain/measurement.hpp"

namespace tau0::optical_gain {

struct Options {
  std::string at = control::usual_address();
  std::optional<std::string> token_file;
  std::optional<std::string> out;
  DitherOptions dither;
  double ceiling = 1;  ///< The highest optical gain that better seeing may bring.
  bool applies = false;
  bool is_continuous = false;
};

/// It prints each measurement. If it throws, the controller has its earlier gains again, unless the run was continuous.
void calibrate(const Options& options);

}  // namespace tau0::optical_gain
