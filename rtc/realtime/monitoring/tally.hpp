// Counts and times every frame, after its command has left. Real-time. It takes constant memory and loses nothing, so a
// report is exact however long the run.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <numeric>
#include <vector>

#include "rtc/base/histogram.hpp"
#include "rtc/model/kinds.hpp"
#include "rtc/realtime/monitoring/live_status.hpp"
#include "rtc/realtime/monitoring/timeline.hpp"
#include "rtc/realtime/transport/wiring.hpp"

namespace tau0 {

struct FrameCounts {
  std::array<std::uint64_t, outcome_names.size()> outcomes{};
  std::array<std::uint64_t, max_sensors> held_by_sensor{};
  std::uint64_t late = 0;           ///< Among the held and the dropped.
  std::uint64_t send_failures = 0;  ///< Among the sent: a sink did not take the command.
  std::uint64_t untimed = 0;        ///< Among the sent: their arrival was stamped outside the run, so by another clock.
  std::uint64_t dark_windows = 0;

  [[nodiscard]] std::uint64_t of(Outcome outcome) const noexcept { return outcomes[static_cast<std::size_t>(outcome)]; }
  [[nodiscard]] std::uint64_t sent() const noexcept { return of(Outcome::sent); }
  [[nodiscard]] std::uint64_t dropped() const noexcept {
    return of(Outcome::dropped_absent) + of(Outcome::dropped_skipped) + of(Outcome::dropped_lapped);
  }
  [[nodiscard]] std::uint64_t held() const noexcept { return total() - sent() - dropped(); }
  [[nodiscard]] std::uint64_t total() const noexcept {
    return std::accumulate(outcomes.begin(), outcomes.end(), std::uint64_t{0});
  }
  /// The frames that enter the percentiles as infinite.
  [[nodiscard]] std::uint64_t never_finished() const noexcept { return late + send_failures + untimed; }
};

/// The root mean square of the slopes, at the nth frame that was sent.
struct ResidualSample {
  std::uint64_t nth = 0;
  float rms = 0;
};

struct Measurements {
  FrameCounts frames;
  Histogram from_first_pixel;
  Histogram from_last_pixel;
  Histogram readout;
  Histogram compute;  ///< From the last pixel until the command is ready.
  Histogram send;
  Timeline timeline;
  double frame_rate_hz = 0;               ///< Of the camera, between the first and the last frame sent; 0 if unknown.
  std::vector<ResidualSample> residuals;  ///< At frames 1, 3, 10, 30 and 100, and at the last.

  [[nodiscard]] const Histogram& latency(LatencyOrigin origin) const noexcept {
    return origin == LatencyOrigin::first_pixel ? from_first_pixel : from_last_pixel;
  }
};

/// One rank's share of the latency and of the lost frames, as the root counts it.
struct RankTally {
  Histogram compute;              ///< From its own last pixel until its part of R·s is ready.
  Histogram exchange;             ///< From then until the root has it.
  std::uint64_t last = 0;         ///< Commands that waited for this rank.
  std::uint64_t held = 0;         ///< Frames that were held because of it or its sensors.
  std::uint64_t late = 0;         ///< Among those: through its own delay.
  std::uint64_t slopes_lost = 0;  ///< Frames whose part came, but whose slopes did not: telemetry has zeros.
};

float root_mean_square(std::span<const float> values) noexcept;

class Tally {
 public:
  /// No true arrival time is before `earliest_ns`.
  explicit Tally(std::int64_t earliest_ns) : earliest_ns_(earliest_ns) {}

  /// The residual is the slopes' root mean square.
  void observe(const FrameRecord& record, const Delivery& delivery, float residual) noexcept;

  /// Before that, if anybody reads the live fluxes.
  void observe_light(const System& system, const FrameRecord& record, const Delivery& delivery) noexcept;

  [[nodiscard]] const LiveStatus& live() const noexcept { return live_; }
  /// Of the record that was observed last; for the observing thread.
  [[nodiscard]] const FrameTiming& latest() const noexcept { return latest_; }
  /// Only once the engine has stopped.
  [[nodiscard]] Measurements result() const;

 private:
  /// A sent frame: when it began, and how many frame numbers came before it.
  struct SentFrame {
    std::int64_t time_ns = 0;
    std::uint64_t total = 0;
  };

  void time(const FrameRecord& record, const Delivery& delivery) noexcept;
  void note_residual(float rms) noexcept;

  std::int64_t earliest_ns_;
  Measurements measured_;
  std::array<ResidualSample, 5> early_residuals_{{{1}, {3}, {10}, {30}, {100}}};
  FrameTiming latest_;
  SentFrame first_;
  SentFrame last_;
  LiveStatus live_;
};

}  // namespace tau0
