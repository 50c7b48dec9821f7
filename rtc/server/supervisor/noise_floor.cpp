#include "rtc/server/supervisor/noise_floor.hpp"

#include "rtc/base/clock.hpp"
#include "rtc/server/supervisor/host.hpp"

namespace tau0 {

NoiseFloor measure_noise_floor(const Placement& placement, std::int64_t duration_ns) {
  constexpr std::int64_t step_ns = 9'973;  // A prime, so that it drifts through all that is periodic.
  NoiseFloor floor{.cpu = placement.engine_cpus().at(0), .seconds = static_cast<double>(duration_ns) / ns_per_s};
  const auto enter = [&, is_throttled = is_real_time_throttled()](unsigned thread) {
    placement.bind_to_engine(thread);
    if (placement.is_dedicated()) raise_priority(is_throttled);
  };
  // A stall delays every moment that falls within it, as it would a frame that came then.
  RealTimeThread({enter}, 0, [&] {
    std::int64_t due_ns = now_ns();
    for (const std::int64_t end_ns = due_ns + duration_ns; due_ns < end_ns;) {
      for (const std::int64_t now = now_ns(); due_ns <= std::min(now, end_ns); due_ns += step_ns)
        floor.delay.add(now - due_ns);
    }
  }).join();
  return floor;
}

}  // namespace tau0
