// Runs the closed loop on frames from files, one at a time, and writes its slopes and commands.
#pragma once

#include "rtc/server/controller/engines.hpp"

namespace tau0::offline {

struct ProcessOptions {
  std::string config;
  std::vector<std::string> frames;  ///< A file for each sensor.
  std::string out;
  EngineOptions engine;
};

/// Returns the exit status.
int process_frames(const ProcessOptions& options);

}  // namespace tau0::offline
