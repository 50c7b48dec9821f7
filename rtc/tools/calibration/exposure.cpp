// The statistics of each sensor's raw pixels over some frames.
#include <fmt/format.h>

#include <cmath>

#include "rtc/base/memory_check.hpp"
#include "rtc/base/ranges.hpp"
#include "rtc/formats/arrays/frame_file.hpp"
#include "rtc/tools/calibration/sensor_measurements.hpp"
#include "rtc/tools/calibration/slow_sensors.hpp"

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
    for (std::size_t p = 0; frames > 0 && p < first_.size(); ++p) {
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

/// Picks a sensor's own frames from the pictures, which repeat a slow one, and have zeros for none.
class OwnFrames {
 public:
  OwnFrames(const System& system, std::size_t sensor, std::size_t wanted)
      : index_(sensor), sensor_(&system.sensors[sensor]), missing_(wanted) {}

  [[nodiscard]] std::size_t missing() const noexcept { return missing_; }

  void offer(std::span<const std::span<const std::byte>> picture, const PixelVisitor& visit) {
    if (missing_ == 0 || !is_new(picture[index_])) return;
    visit(index_, picture[index_]);
    --missing_;
  }

  /// After each batch. Frames that never change are those of a camera that is silent, or has no noise.
  void follow(const RemoteLoop& loop, std::size_t frames) {
    // The status takes 10 frames, and 3 of the sensor's, to call it silent.
    const bool is_stale = may_repeat() && missing_ > 0 && unchanged_ > 20 + 6 * std::size_t{sensor_->rate_divisor};
    unchanged_ += frames;
    has_no_noise_ = is_stale && !loop.is_silent(index_);
    if (!is_stale || has_no_noise_ || unchanged_ < most_frames_without_picture) return;
    throw Error(fmt::format("sensor \"{}\" is silent", sensor_->name),
                "a calibration needs the optional sensors too: check that its camera streams to its source");
  }

 private:
  [[nodiscard]] bool may_repeat() const { return sensor_->is_slow() || sensor_->is_optional; }

  bool is_new(std::span<const std::byte> pixels) {
    if (!may_repeat()) return true;
    const bool is_blank = std::ranges::all_of(pixels, [](std::byte value) { return value == std::byte{}; });
    if (is_blank || std::ranges::equal(pixels, last_)) return has_no_noise_ && is_blank == last_.empty();
    last_.assign(pixels.begin(), pixels.end());
    unchanged_ = 0;
    has_no_noise_ = false;
    return true;
  }

  std::size_t index_;
  const Sensor* sensor_;
  std::size_t missing_;
  std::vector<std::byte> last_;
  std::size_t unchanged_ = 0;  ///< Loop frames.
  bool has_no_noise_ = false;
};

}  // namespace

void take_pixels(RemoteLoop& loop, std::span<const std::size_t> sensors, std::size_t frames, std::size_t least_frames,
                 const std::string& task, const PixelVisitor& visit) {
  if (sensors.empty()) return;
  const System& system = loop.system();
  std::vector<OwnFrames> takers;
  std::size_t lag = 0;
  for (const std::size_t s : sensors) {
    takers.emplace_back(system, s, own_frames(system.sensors[s], frames, least_frames));
    lag = std::max(lag, exposure_lag(loop, system.sensors[s]));
  }
  const auto missing = [&] { return std::ranges::max(mapped(takers, &OwnFrames::missing)); };
  loop.listener().progress(task, 0, frames);
  loop.catch_up();
  for (std::size_t passed = 0; passed < skipped_frames + lag;) loop.read_frames([&](const LoopFrame&) { ++passed; });

  FrameLosses losses;
  std::size_t without = 0;
  for (std::int64_t since_ns = now_ns(); missing() > 0;) {
    std::size_t passed = 0;
    loop.read_pictures([&](const LoopFrame& frame) { losses.count_frame(frame), ++without, ++passed; },
                       [&](std::span<const std::span<const std::byte>> picture) {
                         for (OwnFrames& taker : takers) taker.offer(picture, visit);
                         without = 0;
                         since_ns = now_ns();
                       });
    for (OwnFrames& taker : takers) taker.follow(loop, passed);
    if (without > most_frames_without_picture && now_ns() - since_ns > least_wait_for_picture_ns)
      losses.give_up(system, "the controller hands out no pixels");
    loop.listener().progress(task, frames - missing(), frames);
  }
}

std::vector<Exposure> expose(RemoteLoop& loop, std::span<const std::size_t> sensors, std::size_t frames,
                             const std::string& task, std::size_t stacked_frames, std::size_t least_frames) {
  const System& system = loop.system();
  std::vector<PixelSums> sums(system.sensors.begin(), system.sensors.end());
  for (const std::size_t s : sensors) {
    const std::size_t stacked = std::min(stacked_frames, own_frames(system.sensors[s], frames, least_frames));
    require_memory(static_cast<double>(sizeof(float) * stacked * system.sensors[s].pixel_count()),
                   fmt::format("a stack of {} frames", stacked), "take fewer --frames");
    sums[s].keep_stack(stacked);
  }
  take_pixels(loop, sensors, frames, least_frames, task,
              [&](std::size_t sensor, std::span<const std::byte> pixels) { sums[sensor].add(pixels); });
  return mapped(sums, &PixelSums::finish);
}

}  // namespace tau0::calibration
