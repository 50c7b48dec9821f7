// The files that are generated from the parameter table.
#pragma once

#include <string>

namespace tau0::tables {

/// A configuration's JSON Schema, in draft 7.
std::string config_schema();
/// What the Python package needs to read a recording's changes, and to make EPICS records.
std::string live_keys_json();
/// docs/configuration.md, with a table of its keys after each `<!-- keys: OBJECT -->`, up to `<!-- end -->`. Throws
/// Error unless each object of a configuration has its table.
std::string with_key_tables(std::string page);

}  // namespace tau0::tables
