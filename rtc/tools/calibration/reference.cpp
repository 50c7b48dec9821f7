// Measures reference slopes: those of the calibration source, with the mirrors at rest.
#include <fmt/format.h>

#include <cmath>

#include "rtc/tools/calibration/sensor_drawing.hpp"
#include "rtc/tools/calibration/sensor_measurements.hpp"
#include "rtc/tools/calibration/vectors.hpp"

namespace tau0::calibration {
namespace {

constexpr std::size_t most_unusable_frames = 2000;

/// The sums of one slope over the frames in which its window was lit.
struct SlopeSums {
  double sum = 0;
  double squares = 0;
  double count = 0;
  double last = 0;
  double steps = 0;

  void add(double slope) {
    if (count++ > 0) steps += (slope - last) * (slope - last);
    sum += slope;
    squares += slope * slope;
    last = slope;
  }
  [[nodiscard]] double mean() const { return sum / std::max(count, 1.0); }
  [[nodiscard]] double variance() const { return squares / std::max(count, 1.0) - mean() * mean(); }
  /// The part of the variance that is new in each frame.
  [[nodiscard]] double white_variance() const { return steps / (2 * std::max(count - 1, 1.0)); }
};

void add_lit_slopes(const System& system, const LoopFrame& frame, std::span<SlopeSums> sums) {
  for (std::size_t first = 0; const Sensor& sensor : system.sensors) {
    const std::span<const float> slopes = frame.slopes.subspan(first, sensor.slope_count());
    for (std::size_t s = 0; s < slopes.size(); ++s) {
      const float other = slopes[(s + sensor.subapertures.size()) % slopes.size()];  // The window's other slope.
      if (frame.head.dark_windows == 0 || slopes[s] != 0 || other != 0) sums[first + s].add(slopes[s]);
    }
    first += slopes.size();
  }
}

std::vector<SlopeSums> sum_slopes_at_rest(RemoteLoop& loop, std::size_t frames) {
  std::vector<SlopeSums> sums(loop.system().slope_count());
  FrameLosses losses;
  std::size_t taken = 0;
  std::size_t unusable = 0;
  loop.catch_up();
  while (taken < frames) {
    loop.read_frames([&](const LoopFrame& frame) {
      losses.count_frame(frame);
      ++unusable;
      if (taken == frames || frame.head.outcome != Outcome::sent || !loop.stroke().has_shape(frame.command, {})) return;
      add_lit_slopes(loop.system(), frame, sums);
      ++taken;
      unusable = 0;
    });
    if (taken < frames && unusable > most_unusable_frames)
      losses.give_up(loop.system(), "the mirrors do not come to rest: something else moves them");
    loop.listener().progress("reference", taken, frames);
  }
  return sums;
}

}  // namespace

std::vector<Reference> measure_references(RemoteLoop& loop, std::span<const std::size_t> sensors, std::size_t frames) {
  require_light(loop);
  const std::vector<SlopeSums> sums = sum_slopes_at_rest(loop, frames);
  require_light(loop);
  std::vector<Reference> references;
  for (const std::size_t index : sensors) {
    const std::size_t first = loop.system().first_slope(index);
    const std::string& name = loop.system().sensors[index].name;
    Reference reference{.sensor = index, .slopes = loop.array(sensor_key(index, "reference"))};
    const std::vector<float> offset = loop.optional_array(sensor_key(index, "truth_offset"));
    std::ranges::transform(offset, reference.slopes, reference.slopes.begin(), std::plus());
    const auto count = static_cast<double>(reference.slopes.size());
    double variance = 0;
    double white = 0;
    for (std::size_t s = 0; s < reference.slopes.size(); ++s) {
      reference.slopes[s] += static_cast<float>(sums[first + s].mean());
      variance += sums[first + s].variance() / count;
      white += sums[first + s].white_variance() / count;
    }
    if (white == 0 && frames > 1) {
      loop.listener().warn(fmt::format(
          "the slopes of sensor \"{}\" never change: unless it is simulated, it has no light or its frames are stale",
          name));
    } else if (white > 0 && variance > 4 * white) {
      loop.listener().warn(
          fmt::format("the slopes of sensor \"{}\" wander by {:.2g} rms, where their noise is {:.2g}. If that is "
                      "turbulence, some of it stays in the reference: use a calibration source, or many more --frames",
                      name, std::sqrt(variance), std::sqrt(white)));
    }
    loop.listener().result("reference",
                           fmt::format("{}: {:.3g} rms, with a noise of {:.2g} in one frame", name,
                                       std::sqrt(dot(reference.slopes, reference.slopes) / count), std::sqrt(white)));
    draw_reference(loop.listener().picture, loop.system().sensors[index], reference.slopes);
    references.push_back(std::move(reference));
  }
  return references;
}

}  // namespace tau0::calibration
