// Says what a recording holds, and whether its commands follow from its pixels.
#pragma once

#include <optional>
#include <string>

namespace tau0::offline {

/// Its system, frames and events. What can be read of one that is damaged, or has lost something, is printed
/// before the InputError is thrown.
void print_recording(const std::string& folder);

/// Runs its pixels again on the kind of engine that made it, and says what was confirmed. Throws Error if a command
/// differs, and InputError if it has lost something or some frames cannot be checked, unless it `accepts_partial`. 0
/// threads is the default. `plugin_config` is a configuration that names the libraries of its plug-ins.
std::string verify_recording(const std::string& folder, unsigned threads, bool accepts_partial,
                             const std::optional<std::string>& plugin_config = {});

}  // namespace tau0::offline
