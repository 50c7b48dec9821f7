// What a status line and the metrics show of a running loop. Real-time for the loop's thread, which alone writes it.
// Any thread may read it, and may see the fields of neighbouring frames.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <cstdint>
#include <optional>

#include "rtc/base/clock.hpp"
#include "rtc/model/frame_record.hpp"
#include "rtc/model/parameters.hpp"

namespace tau0 {

/// Coarse, since a monitoring system stores a series for each bucket.
struct LiveHistogram {
  static constexpr std::array<std::int64_t, 28> bounds_us{
      1,   2,   3,   5,   7,   10,  15,   20,   30,   50,   70,   100,    150,    200,
      300, 400, 500, 600, 700, 850, 1000, 1500, 2000, 3000, 5000, 10'000, 30'000, 100'000};

  std::array<std::atomic<std::uint64_t>, bounds_us.size() + 1> counts{};  ///< Up to each bound, and beyond the last.
  std::atomic<std::int64_t> sum_ns{0};

  void add(std::int64_t duration_ns) noexcept {
    const auto* bound = std::ranges::lower_bound(bounds_us, duration_ns, {}, [](auto us) { return us * ns_per_us; });
    auto& count = counts[static_cast<std::size_t>(bound - bounds_us.begin())];
    count.store(count.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
    sum_ns.store(sum_ns.load(std::memory_order_relaxed) + duration_ns, std::memory_order_relaxed);
  }
};

class LiveFlux {
 public:
  void set(float flux) noexcept { flux_.store(flux, std::memory_order_relaxed); }
  /// Nothing until a frame has been measured, and for a sensor without pixels.
  [[nodiscard]] std::optional<float> get() const noexcept {
    const float flux = flux_;
    return std::isfinite(flux) ? std::optional(flux) : std::nullopt;
  }

 private:
  std::atomic<float> flux_{NAN};
};

struct LiveStatus {
  std::atomic<std::uint64_t> sent{0};
  std::atomic<std::uint64_t> held{0};
  std::atomic<std::uint64_t> dropped{0};
  std::atomic<std::int64_t> from_first_pixel_ns{0};
  std::atomic<std::int64_t> from_last_pixel_ns{0};
  std::atomic<float> residual{0};
  std::array<std::atomic<std::uint64_t>, outcome_names.size()> outcomes{};
  std::atomic<std::uint64_t> late{0};
  std::atomic<std::uint64_t> refused{0};
  std::array<LiveHistogram, 2> latencies;    ///< By `LatencyOrigin`.
  std::array<LiveFlux, max_sensors> fluxes;  ///< The mean of each sensor's subapertures.
};

}  // namespace tau0
