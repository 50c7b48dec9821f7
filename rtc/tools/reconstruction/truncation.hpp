// Decides how many singular values a reconstructor may use, and refuses a matrix that has too few sound ones.
#pragma once

#include "rtc/tools/reconstruction/inversion.hpp"

namespace tau0::reconstruction {

/// Sets `kept`, `noise` and `method`, given the result's singular values, and adds to its warnings.
void truncate(Reconstructor& result, const Survey& survey, const Settings& settings);

}  // namespace tau0::reconstruction
