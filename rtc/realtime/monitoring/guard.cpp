#include "rtc/realtime/monitoring/guard.hpp"

#include <fmt/core.h>

#include <bit>
#include <cmath>

#include "rtc/base/wide_vectors.hpp"

namespace tau0 {
namespace {

struct Extent {
  float peak = 0;
  std::uint32_t saturated = 0;
};

/// Those of finite values sort like the magnitudes, and so the loop below vectorises.
std::int32_t magnitude_bits(float value) noexcept {
  return std::bit_cast<std::int32_t>(value) & INT32_MAX;
}

TAU0_WIDE_VECTORS Extent extent_of(std::span<const float> command, std::span<const float> last, float limit,
                                   float full_step) noexcept {
  std::int32_t peak = 0;
  std::uint32_t saturated = 0;
  for (std::size_t a = 0; a < command.size(); ++a) {
    peak = std::max(peak, magnitude_bits(command[a]));
    saturated += static_cast<unsigned>(magnitude_bits(command[a]) >= magnitude_bits(limit)) |
                 static_cast<unsigned>(magnitude_bits(command[a] - last[a]) >= magnitude_bits(full_step));
  }
  return {std::bit_cast<float>(peak), saturated};
}

std::span<const float> part_of(const System& system, std::size_t mirror, std::span<const float> command) noexcept {
  return command.subspan(system.first_actuator(mirror), system.mirrors[mirror].actuators);
}

}  // namespace

void Guard::set_thresholds(std::uint64_t version, const Parameters& parameters) noexcept {
  Thresholds& thresholds = thresholds_[version % thresholds_.size()];
  for (std::size_t m = 0; m < system_.mirrors.size(); ++m) {
    const float limit = thresholds.limits[m] = parameters.limit[system_.first_actuator(m)];
    thresholds.full_steps[m] =
        usable_step(parameters, system_.first_actuator(m)) - (limit - std::nextafter(limit, 0.0F));
  }
  thresholds.saturated_share = parameters.safety.saturated_share;
  thresholds.saturated_frames = parameters.safety.saturated_frames;
  thresholds.unsent_frames = parameters.safety.unsent_frames;
}

std::uint32_t Guard::observe(const FrameRecord& record, std::span<const float> command) noexcept {
  const Thresholds& thresholds = thresholds_[record.version % thresholds_.size()];
  const bool is_closed = record.mode == LoopMode::closed;
  const auto is_lasting = [](std::uint64_t run, std::uint32_t frames) { return frames > 0 && run >= frames; };
  if (record.verdict.outcome == Outcome::held_parked) ++parked_frames_;
  if (!is_closed) saturated_runs_ = {};
  unsent_run_ = is_closed && command.empty() ? unsent_run_ + record.count : 0;
  if (is_lasting(unsent_run_, thresholds.unsent_frames))
    trip({.frame = record.frame + record.count - 1, .frames = unsent_run_, .outcome = record.verdict.outcome});
  if (command.empty()) return 0;

  std::uint32_t saturated = 0;
  for (std::size_t m = 0; m < system_.mirrors.size(); ++m) {
    const Extent extent = extent_of(part_of(system_, m, command), part_of(system_, m, last_command_),
                                    thresholds.limits[m], thresholds.full_steps[m]);
    peaks_[m].store(extent.peak, std::memory_order_relaxed);
    saturated += extent.saturated;
    const bool counts = is_closed && extent.saturated > thresholds.saturated_share * system_.mirrors[m].actuators;
    saturated_runs_[m] = counts ? saturated_runs_[m] + 1 : 0;
    if (is_lasting(saturated_runs_[m], thresholds.saturated_frames))
      trip({.frame = record.frame, .frames = saturated_runs_[m], .mirror = m, .saturated = extent.saturated});
  }
  std::ranges::copy(command, last_command_.begin());
  return saturated;
}

void Guard::note_peaks(std::span<const float> command) noexcept {
  for (std::size_t m = 0; m < system_.mirrors.size(); ++m) {
    const std::span<const float> part = part_of(system_, m, command);
    peaks_[m] = extent_of(part, part, 0, 0).peak;
  }
}

void Guard::trip(const Trip& cause) noexcept {
  if (has_tripped()) return;
  cause_ = cause;
  trip_.store(1, std::memory_order_release);
}

std::optional<std::string> Guard::take_trip() {
  if (!has_tripped()) return std::nullopt;
  const Trip cause = cause_;
  trip_.store(0, std::memory_order_release);
  if (!cause.mirror) {
    return fmt::format("{} frames in a row were held or dropped, up to frame {} ({})", cause.frames, cause.frame,
                       outcome_names.at(static_cast<std::size_t>(cause.outcome)));
  }
  const Mirror& mirror = system_.mirrors[*cause.mirror];
  return fmt::format(
      "mirror \"{}\" was saturated for {} frames, up to frame {} ({} of {} actuators at limit or max_step)",
      mirror.name, cause.frames, cause.frame, cause.saturated, mirror.actuators);
}

}  // namespace tau0
