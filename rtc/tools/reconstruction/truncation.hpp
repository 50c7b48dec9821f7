// Truncates an SVD: decides how many singular values a reconstructor may use, and refuses a matrix with too few.
#pragma once

#include "rtc/tools/reconstruction/inversion.hpp"

namespace tau0::reconstruction {

/// Sets `kept`, `noise` and `method`, given the result's singular values, and adds to its warnings.
void truncate(Reconstructor& result, const InteractionStats& stats, const Settings& settings);

}  // namespace tau0::reconstruction
