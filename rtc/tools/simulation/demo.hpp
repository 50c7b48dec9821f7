// Runs a preset's controller in this process, and `tau0 sim` as its child.
#pragma once

#include "rtc/server/controller/controller.hpp"
#include "sim/network.hpp"

namespace tau0::simulation {

struct DemoOptions {
  std::string preset = "vlt-sh";
  std::string transport = "shm";
  std::string precision = "f32";
  bool has_optics = false;
  std::optional<double> readout_us;
  sim::NetworkSettings network;
  std::vector<std::string> simulator_arguments;  ///< The readout and the network as they were typed, for `tau0 sim`.
  LoopOptions loop;
};

/// Returns the exit status.
int run_demo(const DemoOptions& options);

}  // namespace tau0::simulation
