#include "rtc/realtime/transport/exposure_numbers.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "rtc/base/frame_number.hpp"

namespace tau0 {
namespace {

constexpr std::int32_t longest_step = 16;  // After a longer one, the camera may have restarted.
constexpr double longest_extrapolation_periods = 2;
constexpr unsigned frames_to_confirm_lag = 4;

}  // namespace

std::size_t ExposureNumbers::add_camera(std::uint32_t frame_offset) {
  cameras_.emplace_back().frame_offset = frame_offset;
  return cameras_.size() - 1;
}

void ExposureNumbers::arrive(std::size_t index, std::uint32_t count, bool is_leader, std::int64_t time_ns) noexcept {
  Camera& camera = cameras_[index];
  const std::int32_t step = frames_between(camera.count, count);
  const bool goes_on = camera.started > 0 && step >= -longest_step && step <= longest_step;
  if (goes_on && step == 0) camera.end_ns = time_ns;
  // Only a leader changes the numbers, or a stray payload would be taken into the current frame.
  if ((goes_on && step <= 0) || (camera.started > 0 && !is_leader)) return;
  camera.count = count;
  goes_on ? correct_lag(camera, time_ns) : join(camera, time_ns);
  camera.starts[camera.started++ % Camera::kept] = {camera.exposure(), time_ns};
  camera.end_ns = time_ns;
}

/// Nothing if it was silent then, or that is too long ago.
std::optional<ExposureNumbers::Phase> ExposureNumbers::phase_of(const Camera& camera,
                                                                std::int64_t time_ns) const noexcept {
  for (std::size_t age = 0; age < std::min(camera.started, Camera::kept); ++age) {
    const Start& start = camera.start(age);
    if (start.time_ns > time_ns) continue;
    const bool has_next = age > 0 && camera.start(age - 1).exposure == start.exposure + 1;
    const std::int64_t interval_ns = has_next ? camera.start(age - 1).time_ns - start.time_ns : limit_.period_ns;
    const double periods = static_cast<double>(time_ns - start.time_ns) / static_cast<double>(interval_ns);
    if (periods <= longest_extrapolation_periods) return Phase{start.exposure, periods};
    break;
  }
  return std::nullopt;
}

/// Of the one that was furthest on.
std::optional<ExposureNumbers::Phase> ExposureNumbers::phase_of_others(const Camera& camera,
                                                                       std::int64_t time_ns) const noexcept {
  std::optional<Phase> lead;
  for (const Camera& other : cameras_) {
    const std::optional<Phase> phase = &other == &camera ? std::nullopt : phase_of(other, time_ns);
    if (phase && (!lead || frames_between(lead->exposure, phase->exposure) + phase->periods > lead->periods))
      lead = phase;
  }
  return lead;
}

// A camera that starts or restarts takes the number of the others' nearest frame. One that already has the number of
// their current frame keeps it, however late it is: a simulator's cameras do count alike, and need keep no pace.
void ExposureNumbers::join(Camera& camera, std::int64_t time_ns) const noexcept {
  camera.lagging_frames = 0;
  const std::optional<Phase> others = phase_of_others(camera, time_ns);
  if (!others || others->exposure == camera.exposure()) return;
  camera.shift += others->exposure + static_cast<std::uint32_t>(std::lround(others->periods)) - camera.exposure();
}

/// In frames. As in the frame loop, a late frame counts only if it met a later one of the others, or keeps the pace.
std::int64_t ExposureNumbers::lag_of_last_frame(const Camera& camera, std::int64_t next_start_ns) const noexcept {
  const Start& last = camera.start(0);
  const std::optional<Phase> at_start = phase_of_others(camera, last.time_ns);
  if (!at_start) return 0;
  const double periods = frames_between(last.exposure, at_start->exposure) + at_start->periods;
  if (periods * static_cast<double>(limit_.period_ns) <= static_cast<double>(limit_.max_skew_ns)) return 0;
  const std::optional<Phase> at_end = phase_of_others(camera, camera.end_ns);
  const bool was_overtaken = at_end && frames_between(last.exposure, at_end->exposure) > 0;
  return was_overtaken || limit_.is_paced(next_start_ns - last.time_ns, 0) ? std::llround(periods) : 0;
}

// A camera that misses a trigger does not count it. It is always the one behind that is moved, since a frame ring
// follows a jump ahead at once. The lag of one that was only delayed shrinks with each frame.
void ExposureNumbers::correct_lag(Camera& camera, std::int64_t time_ns) const noexcept {
  const std::int64_t lag = lag_of_last_frame(camera, time_ns);
  if (std::exchange(camera.lag, lag) != lag) camera.lagging_frames = 0;
  if (lag == 0 || ++camera.lagging_frames < frames_to_confirm_lag) return;
  camera.shift += static_cast<std::uint32_t>(lag);
  camera.lagging_frames = 0;
  ++camera.corrections;
}

}  // namespace tau0
