// The live scalars of a loop, a sensor and a mirror. The engines get these structs whole.
#pragma once

#include <cstdint>

namespace tau0 {

struct LoopScalars {
  double gain = 0;
  double leak = 0;
  std::uint32_t ramp_frames = 0;
};

struct SensorScalars {
  float threshold = 0;
  float min_flux = 0;
  std::uint32_t brightest = 0;  ///< How many of a window's pixels count.
};

struct MirrorScalars {
  double offload_gain = 0;
};

}  // namespace tau0
