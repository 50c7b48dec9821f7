// The arrays of a parameter set that follow from its others. They are recorded with it, since another BLAS would not
// give the same bits. Off the loop.
#pragma once

#include "rtc/model/parameters.hpp"

namespace tau0 {

/// Works out what the set needs and lacks: the products, the inverse of the basis, the predictor's start and the NCPA's
/// slopes. Whoever changes what one of them follows from clears it. The set has its matrix.
void derive_arrays(const System& system, Parameters& set);

/// The set's `added_offset`, which is empty if nothing is added.
std::vector<float> sum_offsets(const System& system, const Parameters& set);

[[nodiscard]] bool has_ncpa(const Parameters& set) noexcept;

}  // namespace tau0
