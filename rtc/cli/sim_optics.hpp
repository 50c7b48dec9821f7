// tau0 sim --optics: the physics, in lock-step with the controller.
#pragma once

#include <algorithm>

#include "rtc/cli/commands.hpp"
#include "rtc/formats/config/config.hpp"
#include "sim/optics/optical_scene.hpp"

namespace tau0::cli {

inline std::uint64_t default_settle_frames(std::optional<std::uint64_t> frames) {
  return std::min<std::uint64_t>(100, frames.value_or(UINT64_MAX) / 2);
}

class SimulatedOptics {
 public:
  /// Checks the optics, and that its outputs can be written. Both must outlive it.
  SimulatedOptics(const Config& config, const SimOptions& options);

  [[nodiscard]] sim::Scene& scene() noexcept { return *scene_; }
  /// Prints and writes what the science camera saw, if it was asked to look.
  void conclude() const;

 private:
  const SimOptions& options_;
  Optics optics_;
  std::unique_ptr<sim::OpticalScene> scene_;
};

}  // namespace tau0::cli
