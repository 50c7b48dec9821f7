// Estimates a WFS's centroid gain, which is its slope for a tilt of one pixel, by comparing the interaction matrix with
// the DM's model. A CoG loses the spot's wings, and other centroiders have gains of their own.
#pragma once

#include "rtc/tools/analysis/lenslets.hpp"
#include "rtc/tools/analysis/results.hpp"

namespace tau0::analysis {

struct CentroidGain {
  Estimate gain;
  std::string limit;  ///< Why it is only assumed; or empty.
};

/// Throws InputError if it cannot even be assumed, or if the pseudo open-loop slopes rest on a wrong matrix.
CentroidGain find_centroid_gain(const Loop& loop, const Lenslets& lenslets, bool was_closed);

}  // namespace tau0::analysis
