// The gain, leak, limit and filter that each output of the matrix has: each mode, or in zonal control each actuator.
// They follow from the output's own keys, its block's and its mirror's.
#pragma once

#include <cfloat>
#include <optional>
#include <vector>

#include "rtc/model/parameters.hpp"

namespace tau0 {

struct OutputLaw {
  double gain = 1;       ///< Multiplies the loop's. It is 0 while the output is open.
  double retention = 1;  ///< Multiplies 1 − the loop's leak.
  double limit = FLT_MAX;
  double optical_gain = 1;
  std::optional<std::size_t> mirror;  ///< Whose filter it has. None while it is open: it then fades as an integrator.

  /// What R·s is multiplied by, beside the loop's gain.
  [[nodiscard]] float input_gain() const noexcept { return static_cast<float>(gain / optical_gain); }
};

std::vector<OutputLaw> output_laws(const System& system, const Parameters& parameters);
/// Of any output, with the loop's gain, and as the sensors' optical gain leaves it.
double highest_gain(const System& system, const Parameters& parameters);

/// Throws InputError if a mode moves mirrors whose laws differ, or one that takes an offload.
void check_shared_modes(const System& system, const Parameters& parameters);

/// The basis as the mirrors get it, without the pistons that they remove: modes × actuators.
std::vector<float> mode_shapes(const System& system, std::span<const float> basis);

}  // namespace tau0
