// The ready-made systems: their dimensions, and the arrays that follow from them.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "rtc/formats/config/optics.hpp"
#include "sim/least_squares.hpp"

namespace tau0::sim {

constexpr double preset_diameter_m = 8;
constexpr double preset_coupling = 0.3;  ///< An actuator's effect at its neighbour.

enum class PresetMatrix {
  damped,       ///< Least squares, with a penalty on the commands' size.
  regularised,  ///< Least squares without piston, with a prior for Kolmogorov turbulence. For one mirror.
  random,       ///< Only the timing means anything.
};

/// A slow sensor for the low orders that lasers cannot give.
struct NaturalStar {
  Xy direction_arcsec;
  std::uint32_t cells;  ///< Subapertures across, all valid.
};

struct Preset {
  std::string name;
  SensorType type;
  std::uint32_t sensors;
  std::uint32_t detector;      ///< Pixels across.
  std::uint32_t cells;         ///< Subapertures across, or pixels across a pupil.
  std::uint32_t subapertures;  ///< Valid cells of each sensor.
  std::vector<std::uint32_t> actuators;
  double rate_hz;
  double readout_us;
  PresetMatrix matrix;
  std::uint32_t pitches = 0;  ///< Of the first mirror, across the pupil.
  bool has_optics = false;    ///< Whether the simulator can follow its mirrors, and it has an optics file.
  double obstruction = 0;
  double hole_pitches = 0;  ///< The radius within which the mirror has no actuators.
  /// With any, the `sensors` are on lasers, and come first. A jitter mirror for each and one focus stage then follow
  /// the mirrors in `actuators`. Such a preset has no matrix until it is calibrated on its optics.
  std::vector<NaturalStar> natural_stars;

  [[nodiscard]] bool has_lasers() const { return !natural_stars.empty(); }
  /// Whether it has an optics file for tomography alone, which the simulator cannot follow.
  [[nodiscard]] bool has_elt_optics() const { return matrix == PresetMatrix::random; }
  [[nodiscard]] std::size_t slope_count() const { return std::size_t{2} * sensors * subapertures; }
  [[nodiscard]] std::size_t actuator_count() const;
  /// What follows its name in a label.
  [[nodiscard]] const char* remark() const {
    return matrix == PresetMatrix::random ? " (random matrix, timing only)" : "";
  }
};

const std::vector<Preset>& presets();
/// Throws InputError, naming the presets, if there is none of this name.
const Preset& find_preset(const std::string& name);

/// cells × cells, 1 where valid: a disc, less the central obstruction that leaves the preset's count.
std::vector<float> valid_mask(const Preset& preset);
// The rest is not for a preset with a random matrix.

struct Conjugation {
  double altitude_m;
  double pitch_m;
};
Conjugation conjugation_of(const Preset& preset, std::size_t mirror);
Xy guide_star_arcsec(const Preset& preset, std::size_t sensor);
/// pitches + 1 across, 1 at each actuator. All mirrors have the same.
std::vector<float> actuator_mask(const Preset& preset);
/// Slopes × actuators, in pixels for a unit of command.
SparseMatrix sparse_interaction(const Preset& preset);
/// The same, with its zeros.
std::vector<float> interaction_matrix(const Preset& preset);
/// For each actuator of the first mirror: its differences from its neighbours on the grid, summed.
SparseMatrix mirror_laplacian(const Preset& preset);

}  // namespace tau0::sim
