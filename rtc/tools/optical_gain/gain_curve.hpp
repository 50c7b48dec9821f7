// From the dithered modes' responses to the loop's delay, and to an optical gain for every mode.
#pragma once

#include "rtc/base/error.hpp"
#include "rtc/tools/optical_gain/lock_in.hpp"

namespace tau0::optical_gain {

struct ModeGain {
  std::size_t mode = 0;
  double value = 0;
  double error = 0;  ///< Relative; one standard deviation.
};

struct GainCurve {
  double delay_frames = 0;
  double longest_delay_frames = 0;  ///< That the phases allow, in any mode.
  std::vector<ModeGain> measured;   ///< Of the modes whose dither was seen.
  std::vector<ModeGain> all;        ///< Smoothed and interpolated.
};

/// A measurement without a result, after which another one may succeed.
class DitherUnseen : public Error {
 public:
  using Error::Error;
};

/// Throws DitherUnseen unless half of the responses stand out of the noise, with one delay.
GainCurve fit_gain_curve(std::span<const Response> responses, const System& system);

}  // namespace tau0::optical_gain
