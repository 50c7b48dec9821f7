// The simulator's optics: slopes = turbulence + interaction · command. The turbulence is a few travelling waves, slow
// enough for a loop to follow. It shows that a loop closes; it says nothing of a Strehl ratio.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "rtc/model/system.hpp"
#include "sim/poll_hook.hpp"

namespace tau0::sim {

class LinearOptics {
 public:
  /// `interaction` is slopes × actuators.
  LinearOptics(const System& system, std::span<const float> interaction);

  /// Valid until the next call. `poll` may change `command`, but not this result.
  std::span<const float> slopes(std::uint64_t frame, std::span<const float> command, const PollHook& poll);

 private:
  struct Wave {
    double radians_per_frame = 0;
    std::vector<float> cosine;  ///< Its slopes at phase 0, and a quarter turn later.
    std::vector<float> sine;
  };
  struct Coupling {
    std::uint32_t actuator;
    float response;
  };

  std::vector<Wave> waves_;
  std::vector<Coupling> couplings_;  ///< The interaction matrix's entries that are not zero, a row at a time.
  std::vector<std::size_t> row_ends_;
  std::vector<float> shape_;
  std::vector<float> slopes_;
};

}  // namespace tau0::sim
