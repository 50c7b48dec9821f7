// Plays a configuration's cameras, network and mirrors against a controller in another process.
#pragma once

#include <algorithm>

#include "rtc/formats/config/config.hpp"
#include "sim/simulator.hpp"

namespace tau0::simulation {

struct SimOptions {
  std::string config;
  std::vector<std::string> replay;
  std::optional<std::uint64_t> frames;
  std::optional<double> readout_us;
  sim::NetworkSettings network;
  bool is_lock_step = false;
  std::optional<std::string> optics;
  std::optional<std::string> light_switch;
  std::optional<std::uint64_t> settle_frames;
  std::optional<std::uint64_t> exposure_frames;
  std::optional<std::string> out;
  bool has_own_core = false;  ///< The demo says so, since from within one core the simulator cannot tell.
};

/// Returns the exit status.
int run_simulator(const SimOptions& options);

/// `payload_bytes` is of the cameras' packets; 0 leaves it to each transport.
sim::Links open_far_ends(const Config& config, std::size_t payload_bytes = 0);

inline std::uint64_t default_settle_frames(std::optional<std::uint64_t> frames) {
  return std::min<std::uint64_t>(100, frames.value_or(UINT64_MAX) / 2);
}

}  // namespace tau0::simulation
