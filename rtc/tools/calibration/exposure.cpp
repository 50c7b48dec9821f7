// The statistics of each sensor's raw pixels over some frames.
#include <fmt/format.h>

#include <cmath>

#include "rtc/base/memory_check.hpp"
#include "rtc/base/ranges.hpp"
#include "rtc/formats/arrays/frame_file.hpp"
#include "rtc/tools/calibration/sensor_measurements.hpp"

namespace tau0::calibration {
namespace {

constexpr std::size_t skipped_frames = 4;
constexpr std::size_t most_frames_without_picture = 1000;
constexpr std::int64_t least_wait_for_picture_ns = 10 * ns_per_s;

class PixelSums {
 public:
  explicit PixelSums(const Sensor& sensor)
      : sensor_(sensor),
        first_(sensor.pixel_count()),
        sums_(first_.size()),
        squares_(first_.size()),
        exposure_{.highest = std::vector<float>(first_.size(), -INFINITY),
                  .times_highest = std::vector<std::uint32_t>(first_.size())} {}

  void keep_stack(std::size_t frames) { exposure_.stack.resize(frames * first_.size()); }

  void add(std::span<const std::byte> frame) {
    const std::vector<float> values = pixels_as_floats(sensor_, frame);
    for (std::size_t p = 0; p < values.size(); ++p) add(p, values[p]);
    ++exposure_.frames;
  }

  Exposure finish() {
    const auto frames = static_cast<double>(exposure_.frames);
    for (std::size_t p = 0; p < first_.size(); ++p) {
      const double variance = (squares_[p] - sums_[p] * sums_[p] / frames) / std::max(frames - 1, 1.0);
      exposure_.mean.push_back(static_cast<float>(first_[p] + sums_[p] / frames));
      exposure_.deviation.push_back(static_cast<float>(std::sqrt(std::max(variance, 0.0))));
    }
    return std::move(exposure_);
  }

 private:
  void add(std::size_t pixel, float value) {
    // Only an unused pixel can be NaN or infinite: for any other, the controller holds the frame.
    if (!std::isfinite(value)) value = 0;
    if (const std::size_t at = exposure_.frames * first_.size() + pixel; at < exposure_.stack.size())
      exposure_.stack[at] = value;
    if (exposure_.frames == 0) first_[pixel] = value;
    const double change = static_cast<double>(value) - first_[pixel];  // A pedestal would cost the variance its digits.
    sums_[pixel] += change;
    squares_[pixel] += change * change;
    if (value > exposure_.highest[pixel]) {
      exposure_.highest[pixel] = value;
      exposure_.times_highest[pixel] = 0;
    }
    if (value == exposure_.highest[pixel]) ++exposure_.times_highest[pixel];
  }

  const Sensor& sensor_;
  std::vector<float> first_;
  std::vector<double> sums_;
  std::vector<double> squares_;
  Exposure exposure_;
};

}  // namespace

std::vector<Exposure> expose(RemoteLoop& loop, std::size_t frames, const std::string& task,
                             std::span<const std::size_t> stacked_sensors, std::size_t stacked_frames) {
  const System& system = loop.system();
  std::vector<PixelSums> sums(system.sensors.begin(), system.sensors.end());
  for (const std::size_t s : stacked_sensors) {
    require_memory(static_cast<double>(sizeof(float) * stacked_frames * system.sensors[s].pixel_count()),
                   fmt::format("a stack of {} frames", stacked_frames), "take fewer --frames");
    sums[s].keep_stack(stacked_frames);
  }
  loop.listener().progress(task, 0, frames);
  loop.catch_up();
  for (std::size_t passed = 0; passed < skipped_frames;) loop.read_frames([&](const LoopFrame&) { ++passed; });

  FrameLosses losses;
  std::size_t taken = 0;
  std::size_t without = 0;
  for (std::int64_t since_ns = now_ns(); taken < frames;) {
    loop.read_pictures([&](const LoopFrame& frame) { losses.count_frame(frame), ++without; },
                       [&](std::span<const std::span<const std::byte>> picture) {
                         if (taken == frames) return;
                         for (std::size_t s = 0; s < sums.size(); ++s) sums[s].add(picture[s]);
                         ++taken;
                         without = 0;
                         since_ns = now_ns();
                       });
    if (without > most_frames_without_picture && now_ns() - since_ns > least_wait_for_picture_ns)
      losses.give_up(system, "the controller hands out no pixels");
    loop.listener().progress(task, taken, frames);
  }
  return mapped(sums, &PixelSums::finish);
}

}  // namespace tau0::calibration
