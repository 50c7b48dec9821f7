// The matrix times the interaction matrix, which is all that an engine needs of pseudo open-loop control (POLC). Off
// the loop.
#pragma once

#include "rtc/model/parameters.hpp"

namespace tau0 {

/// Works out the set's product, if it has an interaction matrix. For whoever changes that, or the matrix.
void multiply_out(Parameters& parameters);

}  // namespace tau0
