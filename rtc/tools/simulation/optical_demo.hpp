// What `tau0 demo --optics` adds to a demo: the calibration before the run, and the Strehl ratio after it.
#pragma once

#include <filesystem>

#include "rtc/server/controller/controller.hpp"

namespace tau0::simulation {

class OpticalDemo {
 public:
  /// The folder has a preset with optics, and takes all that the demo makes. The options must outlive it.
  OpticalDemo(const LoopOptions& options, std::filesystem::path folder);

  /// As a user would, with `tau0 run`, `sim` and `calibrate all`. Returns the configuration that uses the results.
  [[nodiscard]] std::filesystem::path calibrate(std::uint64_t seed) const;
  /// For the simulator of the closed loop. On a lossless link, the exposure ends with the loop's last frame.
  [[nodiscard]] std::vector<std::string> simulator_arguments(bool is_lossless) const;
  /// Once that has ended. It copies the star's images to the demo's output. Nothing if the run was too short.
  [[nodiscard]] std::optional<StrehlReport> collect() const;

 private:
  const LoopOptions& options_;
  std::filesystem::path folder_;
  std::vector<std::string> images_;
};

}  // namespace tau0::simulation
