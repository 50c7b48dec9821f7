// Reads what a control law has beyond the integrator: filters, piston removal, offloads and the pseudo open loop.
#pragma once

#include "rtc/formats/config/json_node.hpp"
#include "rtc/model/parameters.hpp"

namespace tau0 {

/// What stays fixed. The system has its mirrors.
void read_law_structure(const JsonNode& root, System& system);
/// What can change while the loop runs; only the keys that the document has. A new interaction matrix leaves the
/// product null: see `multiply_out`.
void read_laws(const JsonNode& root, const System& system, Parameters& parameters);

}  // namespace tau0
