// The open loop's command, and how far and how fast a calibration may move each actuator from it without meeting any of
// the mirrors' limits.
#pragma once

#include <span>
#include <vector>

#include "rtc/model/parameters.hpp"

namespace tau0::calibration {

/// Each vector has a value for every actuator.
struct Stroke {
  Stroke() = default;
  /// It reads the offsets and the limits of the set.
  Stroke(const System& system, const Parameters& set);

  /// Whether a command is the base plus this shape, at the active actuators. An empty shape is flat.
  [[nodiscard]] bool has_shape(std::span<const float> command, std::span<const float> shape) const noexcept;

  std::vector<float> base;
  std::vector<float> headroom;  ///< To either side. 0 for an actuator that is not active.
  std::vector<float> max_step;  ///< Infinite if there is none.
  std::vector<bool> is_active;  ///< Neither disabled nor slaved.
  bool has_slaves = false;      ///< They arrive at least a command after the others.
};

}  // namespace tau0::calibration
