// How much of a loop's recent history is kept for readers and the recorder.
#pragma once

#include <cstdint>
#include <string>

namespace tau0 {

struct TelemetryPlan {
  double seconds = 3;
  double max_mb = 256;  ///< For the frames, and again for the pixels.
  std::uint32_t pixels_every = 0;
  std::string streams;  ///< isio://PREFIX, or empty.
};

}  // namespace tau0
