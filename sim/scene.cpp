#include "sim/scene.hpp"

#include <fmt/format.h>

#include "rtc/base/memory_check.hpp"
#include "rtc/formats/arrays/frame_file.hpp"
#include "sim/linear_optics.hpp"

namespace tau0::sim {
namespace {

class SyntheticScene final : public Scene {
 public:
  SyntheticScene(const Config& config, std::span<const float> interaction)
      : system_(config.system),
        optics_(config.system, interaction),
        means_(config.system.slope_count()),
        exposure_(config.system.sensors.size()) {
    for (std::size_t s = 0; s < exposure_.size(); ++s)
      synthesizers_.emplace_back(system_.sensors[s], config.parameters.sensors[s]);
  }

  const Exposure& expose(std::uint64_t frame, std::span<const float> command, const PollHook& poll) override {
    const std::span<const float> slopes = optics_.slopes(frame, command, poll);
    std::size_t first = 0;
    for (std::size_t s = 0; s < synthesizers_.size(); ++s) {
      const Sensor& sensor = system_.sensors[s];
      const std::span<float> mean = std::span(means_).subspan(first, sensor.slope_count());
      for (float& slope : mean) slope += slopes[first++] / static_cast<float>(sensor.rate_divisor);
      if (!ends_exposure(sensor, frame)) continue;
      exposure_[s] = synthesizers_[s].synthesize(mean, poll);
      std::ranges::fill(mean, 0.0F);
    }
    return exposure_;
  }

  [[nodiscard]] std::string description() const override { return "synthetic frames that answer the mirrors"; }

 private:
  const System& system_;
  LinearOptics optics_;
  std::vector<float> means_;  ///< Of the slopes, over each sensor's exposure.
  std::vector<FrameSynthesizer> synthesizers_;
  Exposure exposure_;
};

/// Two frames in turn, for a system too large to be synthesized in real time. Their slopes are small, white and
/// opposite, so that a real reconstructor drives no mirror to its limits, whichever frames a slow controller skips.
class RepeatingScene final : public Scene {
 public:
  explicit RepeatingScene(const Config& config) : system_(config.system), exposure_(config.system.sensors.size()) {
    std::minstd_rand random;
    for (std::size_t s = 0; s < exposure_.size(); ++s) {
      const Sensor& sensor = config.system.sensors[s];
      std::normal_distribution<float> residual(0, sensor.type == SensorType::shack_hartmann ? 0.03F : 0.005F);
      std::vector<float> slopes(sensor.slope_count());
      for (float& slope : slopes) slope = residual(random);
      FrameSynthesizer& synthesizer = synthesizers_.emplace_back(sensor, config.parameters.sensors[s]);
      for (auto& frames : frames_) {
        const std::span<const std::byte> pixels = synthesizer.synthesize(slopes, [] {});
        frames.push_back({slopes, {pixels.begin(), pixels.end()}});
        for (float& slope : slopes) slope = -slope;
      }
    }
  }

  const Exposure& expose(std::uint64_t number, std::span<const float> /*command*/, const PollHook& /*poll*/) override {
    for (std::size_t s = 0; s < exposure_.size(); ++s) {
      if (!ends_exposure(system_.sensors[s], number)) continue;
      Frame& frame = frames_.at(number / system_.sensors[s].rate_divisor % frames_.size())[s];
      // Else a controller that takes every second frame finds its camera frozen.
      synthesizers_[s].renew_first_subaperture(frame.slopes, frame.pixels);
      exposure_[s] = frame.pixels;
    }
    return exposure_;
  }
  [[nodiscard]] bool are_frames_lasting() const override { return true; }
  [[nodiscard]] std::string description() const override { return "synthetic frames that ignore the mirrors"; }

 private:
  struct Frame {
    std::vector<float> slopes;
    std::vector<std::byte> pixels;
  };

  const System& system_;
  std::vector<FrameSynthesizer> synthesizers_;
  std::array<std::vector<Frame>, 2> frames_;  ///< By turn and sensor.
  Exposure exposure_;
};

class ReplayedScene final : public Scene {
 public:
  ReplayedScene(const System& system, std::vector<FrameFile>& files)
      : system_(system), frames_(files.size()), exposure_(files.size()) {
    for (std::size_t s = 0; s < files.size(); ++s) {
      for (std::size_t frame = 0; frame < files[s].count(); ++frame) {
        const std::span<const std::byte> pixels = files[s].read(frame);
        frames_[s].emplace_back(pixels.begin(), pixels.end());
      }
      length_ = std::max(length_, files[s].count());
    }
  }

  const Exposure& expose(std::uint64_t frame, std::span<const float> /*command*/, const PollHook& /*poll*/) override {
    for (std::size_t s = 0; s < frames_.size(); ++s)
      exposure_[s] = frames_[s][frame / system_.sensors[s].rate_divisor % frames_[s].size()];
    return exposure_;
  }
  [[nodiscard]] bool are_frames_lasting() const override { return true; }
  [[nodiscard]] std::string description() const override {
    return fmt::format("{} replayed frame{}", length_, length_ == 1 ? "" : "s");
  }
  [[nodiscard]] std::uint64_t natural_length() const override { return length_; }

 private:
  const System& system_;
  std::vector<std::vector<std::vector<std::byte>>> frames_;  ///< By sensor, and then in its own order.
  std::size_t length_ = 0;
  Exposure exposure_;
};

}  // namespace

std::unique_ptr<Scene> make_synthetic_scene(const Config& config) {
  if (config.interaction_file.empty()) return std::make_unique<RepeatingScene>(config);
  return std::make_unique<SyntheticScene>(config, load_interaction(config));
}

std::unique_ptr<Scene> make_replayed_scene(const Config& config, const std::vector<std::string>& files) {
  std::vector<FrameFile> sources = open_frame_files(files, config.system);
  double bytes = 0;
  for (std::size_t s = 0; s < sources.size(); ++s)
    bytes += static_cast<double>(sources[s].count() * config.system.sensors[s].frame_bytes());
  require_memory(bytes, "replaying " + files[0], "replay fewer frames");
  return std::make_unique<ReplayedScene>(config.system, sources);
}

}  // namespace tau0::sim
