// Reads the keys of a configuration, or of a change, that can be set while the loop runs; all but the matrix.
#pragma once

#include "rtc/formats/config/conventions.hpp"
#include "rtc/formats/config/json_node.hpp"
#include "rtc/model/parameters.hpp"

namespace tau0 {

/// A key that the document lacks keeps its value. `sensors` and `mirrors` have an entry for each. A new interaction
/// matrix leaves the POLC product null: see `multiply_out`.
void read_live_values(const JsonNode& root, const System& system, const Conventions& conventions, Parameters& set);

}  // namespace tau0
