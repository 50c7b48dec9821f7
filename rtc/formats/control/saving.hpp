// Saves what is in force in a running controller, on the client's machine.
#pragma once

#include "rtc/formats/control/client.hpp"

namespace tau0::control {

struct SavedConfig {
  std::filesystem::path config;
  std::uint64_t version = 0;
  bool has_matrix = false;
  bool omits_disturbance = false;
  bool omits_conventions = false;  ///< The controller reads uploads in another order or sign than tau0's own.
};

/// Writes config.json and its arrays, all of one parameter set. Throws InputError if the folder has any of those files.
/// After a failure, it is as it was.
SavedConfig save_configuration(const Client& client, const std::filesystem::path& folder);

}  // namespace tau0::control
