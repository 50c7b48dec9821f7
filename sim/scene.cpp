#include "sim/scene.hpp"

#include <fmt/core.h>

#include "rtc/base/memory_check.hpp"
#include "rtc/formats/arrays/frame_file.hpp"
#include "sim/linear_optics.hpp"

namespace tau0::sim {
namespace {

class SyntheticScene final : public Scene {
 public:
  SyntheticScene(const Config& config, std::span<const float> interaction)
      : system_(config.system), optics_(config.system, interaction), exposure_(config.system.sensors.size()) {
    for (std::size_t s = 0; s < exposure_.size(); ++s)
      synthesizers_.emplace_back(system_.sensors[s], config.parameters.sensors[s]);
  }

  const Exposure& expose(std::uint64_t frame, std::span<const float> command, const PollHook& poll) override {
    std::span<const float> slopes = optics_.slopes(frame, command, poll);
    for (std::size_t s = 0; s < synthesizers_.size(); ++s) {
      const std::size_t count = system_.sensors[s].slope_count();
      exposure_[s] = synthesizers_[s].synthesize(slopes.first(count), poll);
      slopes = slopes.subspan(count);
    }
    return exposure_;
  }

  [[nodiscard]] std::string description() const override { return "synthetic frames that answer the mirrors"; }

 private:
  const System& system_;
  LinearOptics optics_;
  std::vector<FrameSynthesizer> synthesizers_;
  Exposure exposure_;
};

class StoredScene final : public Scene {
 public:
  StoredScene(std::string description, bool ends) : description_(std::move(description)), ends_(ends) {}

  void add(const Exposure& exposure) {
    Exposure& stored = exposures_.emplace_back();
    for (const auto& frame : exposure) stored.emplace_back(frames_.emplace_back(frame.begin(), frame.end()));
  }

  const Exposure& expose(std::uint64_t frame, std::span<const float> /*command*/, const PollHook& /*poll*/) override {
    return exposures_[frame % exposures_.size()];
  }
  [[nodiscard]] bool are_frames_lasting() const override { return true; }
  [[nodiscard]] std::string description() const override { return description_; }
  [[nodiscard]] std::uint64_t natural_length() const override { return ends_ ? exposures_.size() : UINT64_MAX; }

 private:
  std::string description_;
  bool ends_;
  std::vector<std::vector<std::byte>> frames_;
  std::vector<Exposure> exposures_;
};

}  // namespace

std::unique_ptr<Scene> make_synthetic_scene(const Config& config) {
  if (!config.interaction_file.empty()) return std::make_unique<SyntheticScene>(config, load_interaction(config));
  constexpr std::uint64_t stored_frames = 4;
  constexpr std::uint64_t frames_apart = 100;
  SyntheticScene synthetic(config, {});
  auto scene = std::make_unique<StoredScene>("synthetic frames that ignore the mirrors", false);
  for (std::uint64_t i = 0; i < stored_frames; ++i) scene->add(synthetic.expose(i * frames_apart, {}, [] {}));
  return scene;
}

std::unique_ptr<Scene> make_replayed_scene(const Config& config, const std::vector<std::string>& files) {
  std::vector<FrameFile> sources = open_frame_files(files, config.system);
  const std::size_t count = sources[0].count();
  double bytes = 0;
  for (const Sensor& sensor : config.system.sensors) bytes += static_cast<double>(count * sensor.frame_bytes());
  require_memory(bytes, "replaying " + files[0], "replay fewer frames");

  auto scene = std::make_unique<StoredScene>(fmt::format("{} replayed frame{}", count, count == 1 ? "" : "s"), true);
  Exposure exposure(sources.size());
  for (std::size_t frame = 0; frame < count; ++frame) {
    for (std::size_t s = 0; s < sources.size(); ++s) exposure[s] = sources[s].read(frame);
    scene->add(exposure);
  }
  return scene;
}

}  // namespace tau0::sim
