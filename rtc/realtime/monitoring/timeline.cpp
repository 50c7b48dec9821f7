#include "rtc/realtime/monitoring/timeline.hpp"

namespace tau0 {

void Timeline::Bin::take(const Bin& other) noexcept {
  timed += other.timed;
  others += other.others;
  for (std::size_t origin = 0; origin < latency.size(); ++origin) {
    latency[origin].min_ns = std::min(latency[origin].min_ns, other.latency[origin].min_ns);
    latency[origin].max_ns = std::max(latency[origin].max_ns, other.latency[origin].max_ns);
    latency[origin].sum_ns += other.latency[origin].sum_ns;
  }
}

void Timeline::add(const FrameTiming& timing) noexcept {
  if (used_ == 0) start_ns_ = timing.computed_ns;
  length_ns_ = std::max(length_ns_, timing.computed_ns - start_ns_);
  while (static_cast<std::size_t>(length_ns_ / bin_ns_) >= most_bins) widen();
  used_ = static_cast<std::size_t>(length_ns_ / bin_ns_) + 1;

  const auto spread = [&](LatencyOrigin origin) {
    const std::int64_t ns = timing.latency_ns(origin);
    return Spread{ns, ns, static_cast<double>(ns)};
  };
  bins_[used_ - 1].take(timing.is_timed != 0
                            ? Bin{1, 0, {spread(LatencyOrigin::first_pixel), spread(LatencyOrigin::last_pixel)}}
                            : Bin{0, timing.count});
}

void Timeline::widen() noexcept {
  for (std::size_t i = 1; i < most_bins; ++i) {
    bins_[i / 2].take(bins_[i]);
    bins_[i] = {};
  }
  bin_ns_ *= 2;
}

}  // namespace tau0
