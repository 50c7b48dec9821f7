// The optical path difference that the turbulence and the DMs give one guide star or science target, NGS or LGS.
// Propagation is geometric, so there is no scintillation.
#pragma once

#include "sim/optics/pupil.hpp"
#include "sim/optics/screen.hpp"

namespace tau0::sim {

/// A screen for each layer.
std::vector<Screen> make_screens(const AtmosphereOptics& atmosphere, double spacing_m, std::uint64_t key);

/// All that it is given must outlive it. A path has a value for each of the pupil's samples.
class Beam {
 public:
  /// Without a sensor's number it is the science camera's, which sees no jitter mirror or focus stage.
  Beam(const Optics& optics, std::span<const Screen> screens, const Star& star, const Pupil& pupil,
       std::optional<std::size_t> sensor = std::nullopt);

  /// The layers, and the telescope's vibrations.
  void add_turbulence(double time_s, std::span<float> path_nm);
  /// `shape` is a command for all mirrors.
  void add_mirrors(std::span<const float> shape, std::span<float> path_nm);

 private:
  /// A Gaussian is a product of one in x and one in y. Actuators in a line share theirs.
  struct Footprint {
    std::vector<float> across;  ///< A row for each actuator, in nm for a command of 1.
    std::vector<float> down;    ///< Samples × lines.
    std::vector<std::size_t> line_of;
    std::size_t lines = 0;
  };

  [[nodiscard]] Footprint footprint_of(const MirrorOptics& mirror) const;
  void add_mirror(std::size_t index, std::span<const float> command, std::span<float> path_nm);
  void add_layer(std::size_t layer, double time_s, std::span<float> path_nm);

  const Optics& optics_;
  std::span<const Screen> screens_;
  Star star_;
  const Pupil& pupil_;
  std::optional<std::size_t> sensor_;
  std::vector<Patch> patches_;         ///< The part of each layer that is at hand.
  std::vector<Footprint> footprints_;  ///< Empty but for a DM.
  std::vector<float> scratch_;
};

}  // namespace tau0::sim
