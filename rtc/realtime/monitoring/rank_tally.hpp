// One rank's share of the latency and of the lost frames, as the root counts it.
#pragma once

#include <cstdint>

#include "rtc/base/histogram.hpp"

namespace tau0 {

struct RankTally {
  Histogram compute;              ///< From its own last pixel until its part of R·s is ready.
  Histogram exchange;             ///< From then until the root has it.
  std::uint64_t last = 0;         ///< Commands that waited for this rank.
  std::uint64_t held = 0;         ///< Frames that were held because of it or its sensors.
  std::uint64_t late = 0;         ///< Among those: through its own delay.
  std::uint64_t slopes_lost = 0;  ///< Frames whose part came, but whose slopes did not: telemetry has zeros.
};

}  // namespace tau0
