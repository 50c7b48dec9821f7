// Loads a whole configuration into a running controller. A client gives what the loop computes: the live keys, and
// those that shape the loop, such as the geometry. All others stay the controller's, so that no request can make it
// open a file, a library or an address. All failures are InputErrors.
#pragma once

#include "rtc/formats/config/update.hpp"

namespace tau0 {

/// For the client: the configuration's file, and the arrays that the controller will read.
std::vector<Setting> uploads_of(const std::filesystem::path& config);

struct LoadedConfig {
  Config config;                     ///< With its matrix and its derived arrays.
  std::vector<std::string> ignored;  ///< The keys that it has otherwise than the controller, which keeps its own.
};

/// For the controller, from those uploads.
LoadedConfig merge_uploads(const Config& running, std::span<const Setting> uploads);

/// Whether an engine that was built for one can run the other.
bool is_same_loop(const System& one, const System& other);

/// What takes a running loop from one set to all of another. The arrays that stay the same stay shared, since a new
/// basis or predictor restarts its state.
Update update_to(const System& system, const Parameters& before, Parameters loaded, bool has_matrix);

}  // namespace tau0
