// One measurement of a running controller's optical gains.
#pragma once

#include "rtc/tools/optical_gain/gain_curve.hpp"

namespace tau0::optical_gain {

struct DitherOptions {
  std::size_t frames = 4096;
  std::optional<double> amplitude;  ///< Each dither's peak, in the basis's unit.
};

struct Measurement {
  System system;
  Parameters parameters;  ///< Those in force at its end.
  GainCurve curve;
};

/// Nothing if a signal has asked for a stop. Throws Error unless the loop is modal and stays closed. However it ends,
/// the dither is taken away; and if the process is killed, the dither runs out by itself.
std::optional<Measurement> measure(const control::Client& client, const DitherOptions& options);

}  // namespace tau0::optical_gain
