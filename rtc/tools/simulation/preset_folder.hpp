// Writes a preset into a folder, as a start for one's own system.
#pragma once

#include <string>

namespace tau0::simulation {

struct InitOptions {
  std::string preset;
  std::string folder;
  std::string transport = "shm";
  bool has_optics = false;
};

/// Overwrites nothing. Prints how to run what it wrote, and returns the exit status.
int write_preset_folder(const InitOptions& options);

}  // namespace tau0::simulation
