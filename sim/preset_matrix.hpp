// The reconstructor of a preset.
#pragma once

#include "sim/presets.hpp"

namespace tau0::sim {

/// A row at a time, because the largest is 3.5 GB. One that takes seconds is cached, and says how far it is.
void for_each_matrix_row(const Preset& preset, const RowSink& take);

}  // namespace tau0::sim
