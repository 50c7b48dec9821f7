// WFS frames from the physical model in an optics file. They follow from the seed, their numbers, the light and the
// commands, and from nothing else.
#pragma once

#include <deque>
#include <functional>

#include "sim/optics/beam.hpp"
#include "sim/optics/science_camera.hpp"
#include "sim/optics/wfs_model.hpp"
#include "sim/scene.hpp"

namespace tau0::sim {

enum class Light : std::uint8_t {
  off,
  lamp,  ///< A source in each star's place, below the turbulence.
  sky,
};

struct SceneSettings {
  std::uint64_t seed = 1;
  std::function<Light()> light = [] { return Light::sky; };  ///< Asked before each frame.
  /// The science camera opens after so many frames of sky, or never. It starts anew whenever the sky comes back.
  std::optional<std::uint64_t> settle_frames;
};

struct ScienceExposure {
  std::vector<Psf> corrected;  ///< For each direction.
  Psf uncorrected;          ///< Through the same turbulence, with the mirrors flat, in the direction nearest the axis.
  std::size_t central = 0;  ///< That direction.
  std::uint64_t frames = 0;
};

class OpticalScene final : public Scene {
 public:
  /// The configuration and the optics must outlive it. Throws InputError for what it cannot model.
  OpticalScene(const Config& config, const Optics& optics, SceneSettings settings);

  /// For consecutive frames: `command` is that for the frame before.
  const Exposure& expose(std::uint64_t frame, std::span<const float> command, const PollHook& poll) override;
  [[nodiscard]] bool is_dim() const override;
  [[nodiscard]] std::string description() const override { return "the optics of " + optics_.path.string(); }

  [[nodiscard]] const ScienceExposure& science() const noexcept { return science_; }

 private:
  struct Channel {
    std::unique_ptr<WfsModel> wfs;
    std::vector<float> present_path_nm;
    // The exposure so far: sums over those of the loop's frames in which the star has shone.
    std::vector<float> path_nm;
    double photons = 0;
    std::uint32_t lit_frames = 0;
    std::vector<float> light;          ///< On each pixel, for a light of 1 through a subaperture.
    std::vector<float> shown_path_nm;  ///< The path that gives that light.
    bool is_dim = true;
    std::vector<std::byte> pixels;
  };

  void add_channel(std::size_t sensor, std::size_t least_samples);
  void check_memory(std::size_t samples) const;
  /// True if they have moved.
  bool move_mirrors(std::span<const float> command);
  void trace(std::size_t sensor, double time_s);
  /// Adds one of the loop's frames to the sensor's exposure.
  void integrate(std::size_t sensor);
  /// Ends the exposure, which gives the frame of this number of its own.
  void read_out(std::size_t sensor, std::uint64_t frame);
  void expose_science_camera(double time_s);

  const Config& config_;
  const Optics& optics_;
  SceneSettings settings_;
  CounterRng rng_;
  std::vector<Channel> channels_;
  std::optional<ScienceCamera> camera_;
  std::vector<float> ncpa_nm_;  ///< The path that only the science camera sees.
  std::vector<Screen> screens_;
  std::vector<Beam> beams_;  ///< The sensors', and then the science camera's.

  std::deque<std::vector<float>> commands_;  ///< The newest first.
  std::vector<float> shape_;
  std::vector<float> path_nm_;
  Light light_ = Light::off;
  std::uint64_t sky_frames_ = 0;
  Exposure exposure_;
  ScienceExposure science_;
};

}  // namespace tau0::sim
