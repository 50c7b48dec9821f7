// A run's measurements as rows of numbers, few enough to store and to plot.
#pragma once

#include <vector>

#include "rtc/base/histogram.hpp"
#include "rtc/realtime/monitoring/timeline.hpp"

namespace tau0 {

using Curve = std::vector<std::vector<double>>;

constexpr int bins_per_octave = 16;

/// [bin, frames] for each bin that has any. It begins at 2^(bin / bins_per_octave) µs.
Curve histogram_curve(const Histogram& times);
/// [n, µs]: one frame in n takes that long, or longer. It ends at the maximum.
Curve tail_curve(const Histogram& times, std::uint64_t infinite);
/// [bin, min, mean, max], in µs, for each bin that has a timed frame.
Curve time_curve(const Timeline& timeline, LatencyOrigin origin);
/// [bin, frames] for each bin that has frames without a latency.
Curve untimed_curve(const Timeline& timeline);

}  // namespace tau0
