// Reads what a control law has beyond the integrator: IIR filters, piston removal, offloads and POLC.
#pragma once

#include "rtc/formats/config/json_node.hpp"
#include "rtc/model/parameters.hpp"

namespace tau0 {

/// What stays fixed. The system has its mirrors.
void read_law_structure(const JsonNode& root, System& system);
/// Only the keys that the document has. There is a law for each mirror.
void read_filters(const JsonNode& root, std::span<MirrorLaw> laws);

}  // namespace tau0
