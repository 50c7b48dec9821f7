// A system's plug-ins outside its configuration: their declarations in JSON, which name no library, and their use
// offline.
#pragma once

#include "rtc/formats/config/json_node.hpp"
#include "rtc/model/system.hpp"

namespace tau0 {

/// The list `plugins` of a recording's description, and of the control interface's.
nlohmann::ordered_json describe_plugins(const System& system);
/// The system has its sensors. The document may lack the list.
void read_plugin_descriptions(const JsonNode& root, System& system);
/// In their names, stages and parameters.
bool have_same_plugins(const System& one, const System& other);

/// For results that must not depend on the machine's load. Refuses a law in Python, which nothing would wait for.
void lift_deadlines(System& system);

}  // namespace tau0
