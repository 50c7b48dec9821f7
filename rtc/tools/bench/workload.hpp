// What a benchmark runs: a system with a random matrix, a ring's worth of random frames, and the reference engine's
// command for each.
#pragma once

#include <vector>

#include "rtc/model/parameters.hpp"
#include "rtc/realtime/rings/frame_ring.hpp"

namespace tau0::bench {

struct Workload {
  /// The leak becomes 1, which costs the same and makes each command depend on its own frame alone.
  Workload(std::string label, System geometry, Parameters calibration);

  [[nodiscard]] std::size_t matrix_bytes(Precision precision) const {
    return system.actuator_count() * system.slope_count() * size_of(precision);
  }
  /// ‖command − expected‖ / ‖expected‖; infinite if a value is not finite. Real-time.
  [[nodiscard]] double error_of(std::uint32_t frame, std::span<const float> command) const noexcept;

  /// The parameters with pseudo open-loop control (POLC). With the identity as R·D and a delay of one frame, its terms
  /// cost their full time but come to zero, so the commands stay the same.
  [[nodiscard]] Parameters pseudo_open() const;

  std::string name;
  System system;
  Parameters parameters;
  std::array<std::vector<std::vector<std::byte>>, frame_slots> frames;  ///< By slot and sensor.
  std::array<std::vector<double>, frame_slots> commands;
};

}  // namespace tau0::bench
