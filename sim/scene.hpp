// The source of the simulated cameras' frames: synthetic, replayed, or from the optics.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "rtc/formats/config/config.hpp"
#include "sim/frame_synthesizer.hpp"

namespace tau0::sim {

/// A frame for each sensor. That of a silent camera is empty.
using Exposure = std::vector<std::span<const std::byte>>;

/// Whether this frame of the loop is the last of one of the sensor's own. Only then are its pixels looked at.
[[nodiscard]] inline bool ends_exposure(const Sensor& sensor, std::uint64_t frame) noexcept {
  return (frame + 1) % sensor.rate_divisor == 0;
}

class Scene {
 public:
  virtual ~Scene() = default;
  /// Valid until the next call. `command` is the mirrors' present shape.
  virtual const Exposure& expose(std::uint64_t frame, std::span<const float> command, const PollHook& poll) = 0;
  /// Whether its frames stay valid for as long as the scene.
  [[nodiscard]] virtual bool are_frames_lasting() const { return false; }
  /// Whether the latest frame has so little light that a closed loop may hold it. For `CommandTimeout`.
  [[nodiscard]] virtual bool is_dim() const { return false; }
  [[nodiscard]] virtual std::string description() const = 0;
  /// How many frames to send unless the user says otherwise.
  [[nodiscard]] virtual std::uint64_t natural_length() const { return UINT64_MAX; }
};

// The configuration must outlive the scene.

/// With an interaction matrix, the frames answer the mirrors. Without, two are synthesized once and take turns.
std::unique_ptr<Scene> make_synthetic_scene(const Config& config);
/// A file of its own frames for each sensor, held in memory so that the disk cannot disturb the pace.
std::unique_ptr<Scene> make_replayed_scene(const Config& config, const std::vector<std::string>& files);

}  // namespace tau0::sim
