// How far a sensor's slopes move for a tilt of one pixel. A centre of gravity loses the spot's wings, and other
// centroiders have gains of their own. The interaction matrix, held against the mirrors' model, tells.
#pragma once

#include "rtc/tools/analysis/findings.hpp"
#include "rtc/tools/analysis/lenslets.hpp"

namespace tau0::analysis {

struct SlopeScale {
  Estimate gain;
  std::string limit;  ///< Why it is only assumed; or empty.
};

/// Throws InputError if it cannot even be assumed, or if the pseudo open-loop slopes rest on a wrong matrix.
SlopeScale find_slope_scale(const Loop& loop, const Lenslets& lenslets, bool was_closed);

}  // namespace tau0::analysis
