// This process as one of the ranks that mpirun has started, if it is one.
#pragma once

#include "rtc/formats/config/config.hpp"
#include "rtc/server/ranks/ranks.hpp"

namespace tau0 {

/// Null for a process that is alone. Before any thread starts.
cluster::Ranks* join_ranks(const std::string& command);
inline bool is_member(const cluster::Ranks* ranks) noexcept {
  return ranks != nullptr && !ranks->is_root();
}

/// Loads a controller's configuration. If there are ranks, all must call it, and it checks that theirs are equal.
Config load_shared_config(const std::filesystem::path& path, cluster::Ranks* ranks);

/// False if this process must print the error itself.
bool report_failure_to_root(const Error& error, bool is_bad_input) noexcept;
/// Returns the status, unless it has to end the process with it.
int leave_ranks(int status) noexcept;

}  // namespace tau0
