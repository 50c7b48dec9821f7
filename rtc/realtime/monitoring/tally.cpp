#include "rtc/realtime/monitoring/tally.hpp"

#include <algorithm>
#include <cmath>
#include <functional>

#include "rtc/base/clock.hpp"

namespace tau0 {

namespace {

float mean_of(std::span<const float> values, auto term) noexcept {
  std::array<float, 16> sums{};  // Independent sums, so that the compiler may use vectors.
  std::size_t i = 0;
  for (; i + sums.size() <= values.size(); i += sums.size()) {
    for (std::size_t lane = 0; lane < sums.size(); ++lane) sums[lane] += term(values[i + lane]);
  }
  for (; i < values.size(); ++i) sums[0] += term(values[i]);
  return std::accumulate(sums.begin(), sums.end(), 0.0F) / static_cast<float>(values.size());
}

}  // namespace

float root_mean_square(std::span<const float> values) noexcept {
  return std::sqrt(mean_of(values, [](float value) { return value * value; }));
}

void Tally::observe_light(const System& system, const FrameRecord& record, const Delivery& delivery) noexcept {
  const Verdict& verdict = record.verdict;
  for (std::size_t s = 0; s < system.sensors.size(); ++s) {
    const Sensor& sensor = system.sensors[s];
    if (!has_pixels(sensor.type)) continue;
    // An engine gives no fluxes with a frame that it holds.
    if (verdict.outcome == Outcome::held_dark && verdict.sensor == s) live_.fluxes[s].set(0);
    if (verdict.outcome == Outcome::sent)
      live_.fluxes[s].set(
          mean_of(delivery.fluxes.subspan(system.first_slope(s), sensor.subapertures.size()), std::identity()));
  }
}

void Tally::observe(const FrameRecord& record, const Delivery& delivery, float residual) noexcept {
  FrameCounts& frames = measured_.frames;
  const Verdict& verdict = record.verdict;
  const auto outcome = static_cast<std::size_t>(verdict.outcome);
  frames.outcomes[outcome] += record.count;
  latest_ = {.frame = record.frame,
             .count = record.count,
             .version = static_cast<std::uint32_t>(record.version),
             .outcome = verdict.outcome,
             .is_late = static_cast<std::uint8_t>(verdict.late),
             .is_refused = static_cast<std::uint8_t>(delivery.failed),
             .computed_ns = delivery.begun_ns};
  if (verdict.late) frames.late += record.count;
  if (verdict.outcome == Outcome::sent) {
    frames.dark_windows += verdict.dark_windows;
    time(record, delivery);
    note_residual(residual);
  } else if (!is_dropped(verdict.outcome) && verdict.sensor < max_sensors) {
    ++frames.held_by_sensor[verdict.sensor];
  }
  measured_.timeline.add(latest_);
  live_.outcomes[outcome].store(frames.outcomes[outcome], std::memory_order_relaxed);
  live_.late.store(frames.late, std::memory_order_relaxed);
  live_.refused.store(frames.send_failures, std::memory_order_relaxed);
  live_.sent.store(frames.sent(), std::memory_order_release);
  live_.held.store(frames.held(), std::memory_order_release);
  live_.dropped.store(frames.dropped(), std::memory_order_release);
}

void Tally::time(const FrameRecord& record, const Delivery& delivery) noexcept {
  const auto [earlier_ns, later_ns] = std::minmax(record.first_pixel_ns, record.last_pixel_ns);
  if (earlier_ns < earliest_ns_ || later_ns > delivery.handed_over_ns) {
    ++(delivery.failed ? measured_.frames.send_failures : measured_.frames.untimed);
    return;
  }
  last_ = {record.first_pixel_ns, measured_.frames.total()};
  if (first_.total == 0) first_ = last_;
  measured_.readout.add(record.last_pixel_ns - record.first_pixel_ns);
  if (delivery.failed) {
    ++measured_.frames.send_failures;
    return;
  }
  latest_.is_timed = 1;
  latest_.first_pixel_ns = record.first_pixel_ns;
  latest_.last_pixel_ns = record.last_pixel_ns;
  latest_.handed_over_ns = delivery.handed_over_ns;
  measured_.compute.add(delivery.begun_ns - record.last_pixel_ns);
  measured_.send.add(delivery.handed_over_ns - delivery.begun_ns);
  measured_.from_first_pixel.add(delivery.handed_over_ns - record.first_pixel_ns);
  measured_.from_last_pixel.add(delivery.handed_over_ns - record.last_pixel_ns);
  live_.latencies[0].add(delivery.handed_over_ns - record.first_pixel_ns);
  live_.latencies[1].add(delivery.handed_over_ns - record.last_pixel_ns);
  live_.from_first_pixel_ns.store(delivery.handed_over_ns - record.first_pixel_ns, std::memory_order_relaxed);
  live_.from_last_pixel_ns.store(delivery.handed_over_ns - record.last_pixel_ns, std::memory_order_relaxed);
}

void Tally::note_residual(float rms) noexcept {
  live_.residual.store(rms, std::memory_order_relaxed);
  for (ResidualSample& sample : early_residuals_) {
    if (sample.nth == measured_.frames.sent()) sample.rms = rms;
  }
}

Measurements Tally::result() const {
  Measurements result = measured_;
  const std::uint64_t sent = result.frames.sent();
  for (const ResidualSample& sample : early_residuals_) {
    if (sample.nth < sent) result.residuals.push_back(sample);
  }
  if (sent > 0) result.residuals.push_back({sent, live_.residual.load()});
  if (last_.time_ns > first_.time_ns) {
    result.frame_rate_hz = static_cast<double>(last_.total - first_.total) * ns_per_s /
                           static_cast<double>(last_.time_ns - first_.time_ns);
  }
  return result;
}

}  // namespace tau0
