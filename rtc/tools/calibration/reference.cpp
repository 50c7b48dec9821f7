#include "rtc/tools/calibration/reference.hpp"

#include <fmt/core.h>

#include <cmath>

#include "rtc/tools/calibration/light.hpp"
#include "rtc/tools/calibration/vectors.hpp"

namespace tau0::calibration {
namespace {

constexpr std::size_t most_unusable_frames = 2000;

/// The sums of each slope over the frames in which its window was lit.
class SlopeSums {
 public:
  explicit SlopeSums(const System& system)
      : sums_(system.slope_count()),
        squares_(sums_.size()),
        counts_(sums_.size()),
        last_(sums_.size()),
        steps_(sums_.size()) {
    for (const Sensor& sensor : system.sensors) {
      const std::size_t first = partners_.size();
      for (std::size_t s = 0; s < sensor.slope_count(); ++s)
        partners_.push_back(first + (s + sensor.subapertures.size()) % sensor.slope_count());
    }
  }

  void add(const LoopFrame& frame) {
    for (std::size_t s = 0; s < sums_.size(); ++s) {
      const double slope = frame.slopes[s];
      if (frame.head.dark_windows > 0 && slope == 0 && frame.slopes[partners_[s]] == 0) continue;
      if (counts_[s]++ > 0) steps_[s] += (slope - last_[s]) * (slope - last_[s]);
      sums_[s] += slope;
      squares_[s] += slope * slope;
      last_[s] = slope;
    }
  }

  [[nodiscard]] double mean(std::size_t s) const { return sums_[s] / std::max(counts_[s], 1.0); }
  [[nodiscard]] double variance(std::size_t s) const {
    return squares_[s] / std::max(counts_[s], 1.0) - mean(s) * mean(s);
  }
  /// The part of the variance that is new in each frame.
  [[nodiscard]] double white_variance(std::size_t s) const { return steps_[s] / (2 * std::max(counts_[s] - 1, 1.0)); }

 private:
  std::vector<std::size_t> partners_;  ///< A window's other slope.
  std::vector<double> sums_;
  std::vector<double> squares_;
  std::vector<double> counts_;
  std::vector<double> last_;
  std::vector<double> steps_;
};

SlopeSums sum_slopes_at_rest(RemoteLoop& loop, std::size_t frames) {
  SlopeSums sums(loop.system());
  FrameLosses losses;
  std::size_t taken = 0;
  std::size_t unusable = 0;
  loop.catch_up();
  while (taken < frames) {
    loop.read_frames([&](const LoopFrame& frame) {
      losses.count_frame(frame);
      ++unusable;
      if (taken == frames || frame.head.outcome != Outcome::sent || !loop.stroke().has_shape(frame.command, {})) return;
      sums.add(frame);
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
  const SlopeSums sums = sum_slopes_at_rest(loop, frames);
  require_light(loop);
  std::vector<Reference> references;
  for (const std::size_t index : sensors) {
    const std::size_t first = loop.system().first_slope(index);
    const std::string& name = loop.system().sensors[index].name;
    Reference reference{.sensor = index, .slopes = loop.array(sensor_key(index, "reference"))};
    const auto count = static_cast<double>(reference.slopes.size());
    double variance = 0;
    double white = 0;
    for (std::size_t s = 0; s < reference.slopes.size(); ++s) {
      reference.slopes[s] += static_cast<float>(sums.mean(first + s));
      variance += sums.variance(first + s) / count;
      white += sums.white_variance(first + s) / count;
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
    references.push_back(std::move(reference));
  }
  return references;
}

}  // namespace tau0::calibration
