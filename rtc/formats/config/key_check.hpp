// Checks a configuration against the parameter table: its keys, and the type and range of each value.
#pragma once

#include "rtc/formats/config/json_node.hpp"
#include "rtc/model/keys.hpp"

namespace tau0 {

/// Refuses an unknown key, a missing one, one that does not apply, and a value that its row does not allow. So the
/// readers that follow check only what depends on other keys or on files.
void check_keys(const JsonNode& root);
void check_value(const JsonNode& node, const Key& key);

/// For a key of the type `register_number` that has been checked; nothing for one of its names.
std::optional<std::uint64_t> register_number_of(const JsonNode& node);

}  // namespace tau0
