// Turns all of a parameter set but its matrix and its disturbance into the tables that the fast engines read. Off the
// loop.
#pragma once

#include <span>
#include <vector>

#include "rtc/model/packed/band_plan.hpp"
#include "rtc/model/packed/matched_filters.hpp"
#include "rtc/model/parameters.hpp"

namespace tau0 {

/// The part of the tables that follows from the matrix.
struct MatrixConstants {
  // Each is sensors × padded actuators.
  std::vector<double> biases;  ///< R·reference, for a normalised sensor.
  std::vector<float> row_scales;
};

std::vector<float> references_by_column(const BandPlan& plan, const Parameters& parameters);

/// The tables hold zeros, or an earlier set.
void pack_tables(const System& system, const BandPlan& plan, const Parameters& parameters,
                 const MatrixConstants& constants, MatchedFilters& filters, std::span<float> tables);

}  // namespace tau0
