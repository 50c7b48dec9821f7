// The latency and jitter that a loop must stay within.
#pragma once

#include <array>
#include <string_view>

namespace tau0 {

enum class LatencyOrigin { first_pixel, last_pixel };
constexpr std::array<std::string_view, 2> latency_origin_names{"first_pixel", "last_pixel"};

struct Budget {
  double latency_us = 0;
  double jitter_us = 0;
  double percentile = 99.9;
  LatencyOrigin from = LatencyOrigin::first_pixel;
};

}  // namespace tau0
