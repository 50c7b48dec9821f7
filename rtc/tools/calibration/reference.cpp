// Measures reference slopes: those of the calibration source, with the mirrors at rest.
#include <fmt/format.h>

#include <cmath>

#include "rtc/base/ranges.hpp"
#include "rtc/tools/calibration/sensor_drawing.hpp"
#include "rtc/tools/calibration/sensor_measurements.hpp"
#include "rtc/tools/calibration/slow_sensors.hpp"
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

/// One sensor's slopes, from each of its own frames in which the mirrors were at rest.
struct SensorSums {
  std::size_t sensor = 0;
  std::size_t missing = 0;  ///< Frames.
  std::vector<SlopeSums> slopes;
  std::size_t waited = 0;  ///< Loop frames since the last that was taken.

  void add_lit(const System& system, const LoopFrame& frame) {
    const std::span<const float> own = frame.slopes.subspan(system.first_slope(sensor), slopes.size());
    for (std::size_t s = 0; s < own.size(); ++s) {
      const float other = own[(s + system.sensors[sensor].subapertures.size()) % own.size()];  // The window's other.
      if (frame.head.dark_windows == 0 || own[s] != 0 || other != 0) slopes[s].add(own[s]);
    }
    --missing;
    waited = 0;
  }
};

std::vector<SensorSums> sum_slopes_at_rest(RemoteLoop& loop, std::span<const std::size_t> sensors, std::size_t frames) {
  const System& system = loop.system();
  std::vector<SensorSums> sums = mapped(sensors, [&](std::size_t s) {
    return SensorSums{s, own_frames(system.sensors[s], frames, least_dark_frames),
                      std::vector<SlopeSums>(system.sensors[s].slope_count())};
  });
  const auto missing = [&] { return std::ranges::max(mapped(sums, &SensorSums::missing)); };
  FrameLosses losses;
  std::size_t at_rest = 0;
  const auto take = [&](const LoopFrame& frame, SensorSums& sum) {
    const Sensor& sensor = system.sensors[sum.sensor];
    if (sum.missing == 0 || ++sum.waited < sensor.rate_divisor) return;
    if (frame.head.outcome != Outcome::sent || at_rest <= exposure_lag(loop, sensor)) return;
    is_lost(system, sum.sensor, frame.slopes) ? losses.count_lost(sum.sensor) : sum.add_lit(system, frame);
  };
  loop.catch_up();
  while (missing() > 0) {
    loop.read_frames([&](const LoopFrame& frame) {
      losses.count_frame(frame);
      if (frame.head.outcome == Outcome::sent) at_rest = loop.stroke().has_shape(frame.command, {}) ? at_rest + 1 : 0;
      for (SensorSums& sum : sums) take(frame, sum);
    });
    for (const SensorSums& sum : sums) {
      if (sum.waited > most_unusable_frames + 2 * exposure_lag(loop, system.sensors[sum.sensor]))
        losses.give_up(system, "the mirrors do not come to rest: something else moves them");
    }
    loop.listener().progress("reference", frames - missing(), frames);
  }
  return sums;
}

}  // namespace

std::vector<Reference> measure_references(RemoteLoop& loop, std::span<const std::size_t> sensors, std::size_t frames) {
  require_light(loop, sensors);
  const std::vector<SensorSums> sums = sum_slopes_at_rest(loop, sensors, frames);
  require_light(loop, sensors);
  std::vector<Reference> references;
  for (const SensorSums& own : sums) {
    const std::size_t index = own.sensor;
    const std::string& name = loop.system().sensors[index].name;
    Reference reference{.sensor = index, .slopes = loop.array(sensor_key(index, "reference"))};
    const std::vector<float> offset = loop.optional_array(sensor_key(index, "truth_offset"));
    std::ranges::transform(offset, reference.slopes, reference.slopes.begin(), std::plus());
    const auto count = static_cast<double>(reference.slopes.size());
    double variance = 0;
    double white = 0;
    for (std::size_t s = 0; s < reference.slopes.size(); ++s) {
      reference.slopes[s] += static_cast<float>(own.slopes[s].mean());
      variance += own.slopes[s].variance() / count;
      white += own.slopes[s].white_variance() / count;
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
