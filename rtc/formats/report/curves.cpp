#include "rtc/formats/report/curves.hpp"

#include <cmath>

namespace tau0 {

Curve histogram_curve(const Histogram& times) {
  Curve curve;
  for (const auto& [us, count] : times.buckets_us()) {
    const double bin = std::floor(bins_per_octave * std::log2(std::max(us, 0.001)));
    if (curve.empty() || curve.back()[0] != bin) curve.push_back({bin, 0});
    curve.back()[1] += static_cast<double>(count);
  }
  return curve;
}

Curve tail_curve(const Histogram& times, std::uint64_t infinite) {
  constexpr double least_step = 1.08;  // In either direction.
  const auto total = static_cast<double>(times.count() + infinite);
  std::uint64_t as_slow = times.count() + infinite;
  Curve curve;
  for (const auto& [us, count] : times.buckets_us()) {
    // A bucket's first frame and its last, or a plateau would be drawn as a slope.
    for (const std::uint64_t rank : {as_slow, as_slow - count + 1}) {
      const double one_in = std::round(1000 * total / static_cast<double>(rank)) / 1000;
      const bool is_new = curve.empty() || one_in > curve.back()[0] * least_step || us > curve.back()[1] * least_step;
      if (is_new || (rank == infinite + 1 && curve.back() != std::vector{one_in, us})) curve.push_back({one_in, us});
    }
    as_slow -= count;
  }
  return curve;
}

Curve time_curve(const Timeline& timeline, LatencyOrigin origin) {
  Curve curve;
  for (std::size_t i = 0; i < timeline.bins().size(); ++i) {
    const Timeline::Bin& bin = timeline.bins()[i];
    if (bin.timed == 0) continue;
    const Timeline::Spread& spread = bin.latency.at(static_cast<std::size_t>(origin));
    curve.push_back({static_cast<double>(i), static_cast<double>(spread.min_ns) / 1000,
                     std::round(spread.sum_ns / static_cast<double>(bin.timed)) / 1000,
                     static_cast<double>(spread.max_ns) / 1000});
  }
  return curve;
}

Curve untimed_curve(const Timeline& timeline) {
  Curve curve;
  for (std::size_t i = 0; i < timeline.bins().size(); ++i) {
    const std::uint64_t others = timeline.bins()[i].others;
    if (others > 0) curve.push_back({static_cast<double>(i), static_cast<double>(others)});
  }
  return curve;
}

}  // namespace tau0
