// The matrix times the interaction matrix, which is all that an engine needs of pseudo open-loop control (POLC). Off
// the loop.
#pragma once

#include "rtc/model/parameters.hpp"

namespace tau0 {

/// Outputs × actuators.
SharedArray multiply_out(const Matrix& matrix, std::span<const float> interaction);

}  // namespace tau0
