// What a benchmark runs: a system with its matrix, a ring's worth of random frames, and the reference engine's command
// for each.
#pragma once

#include <vector>

#include "rtc/model/parameters.hpp"
#include "rtc/realtime/rings/frame_ring.hpp"

namespace tau0::bench {

constexpr const char* random_matrix_name = "random";

struct Workload {
  /// Of the parameters it keeps the sensors' calibration, the matrix and the basis; without a matrix it makes a random
  /// one. The law becomes an integrator with a leak of 1 and limits out of reach. That costs the same as any
  /// integrator, each command depends on its own frame alone, and no error hides at a limit. The stages are the
  /// built-in ones. Throws InputError if the commands are zero.
  Workload(std::string label, System geometry, Parameters calibration, std::string matrix_label = random_matrix_name);

  [[nodiscard]] std::size_t matrix_bytes(Precision precision) const {
    return system.output_count() * system.slope_count() * size_of(precision);
  }
  /// ‖command − expected‖ / ‖expected‖; infinite if a value is not finite. Real-time.
  [[nodiscard]] double error_of(std::uint32_t frame, std::span<const float> command) const noexcept;

  /// The parameters with pseudo open-loop control (POLC). With the inverse of the basis, or the identity, as R·D and a
  /// delay of one frame, its terms cost their full time but come to zero, so the commands stay the same.
  [[nodiscard]] Parameters pseudo_open() const;
  /// The same system under modal control, with a random basis and matrix. Throws InputError if it has too few
  /// actuators.
  [[nodiscard]] Workload with_modes(std::uint32_t count) const;
  /// The same system under a random predictor, of the largest size that `tau0 optimize` proposes. Its feedback is weak,
  /// so its commands soon repeat as the frames do.
  [[nodiscard]] Workload with_predictor() const;
  /// The same system with each of its plug-ins in turn, and no deadline. The commands stay the built-in stages'.
  [[nodiscard]] std::vector<Workload> with_each_plugin() const;

  std::string name;
  std::string matrix_name;
  System system;
  Parameters parameters;
  std::array<std::vector<std::vector<std::byte>>, frame_slots> frames;  ///< By slot and sensor.
  std::array<std::vector<double>, frame_slots> commands;
  std::uint32_t settling_frames = 0;  ///< So many come first, and have other commands.

 private:
  void find_commands();

  std::vector<Plugin> plugins_;
  std::vector<std::vector<PluginValue>> plugin_values_;
};

}  // namespace tau0::bench
