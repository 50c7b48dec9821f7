// Reads the part of a configuration that may change while the loop runs, but for the matrix.
#pragma once

#include "rtc/formats/config/conventions.hpp"
#include "rtc/formats/config/json_node.hpp"
#include "rtc/model/parameters.hpp"

namespace tau0 {

/// Of the right sizes, but with no matrix, and with limits of 0.
Parameters default_parameters(const System& system);

/// A key that the document lacks keeps its value. `sensors` and `mirrors` have an entry for each.
void read_tuning(const JsonNode& root, const System& system, const Conventions& conventions, Parameters& parameters);

}  // namespace tau0
