// The ready-made systems: their dimensions, and the arrays that follow from them.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "rtc/formats/config/optics.hpp"

namespace tau0::sim {

constexpr double preset_diameter_m = 8;
constexpr double preset_coupling = 0.3;  ///< An actuator's effect at its neighbour.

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
  bool has_optics;            ///< If not, the matrix is random and only the timing means anything.
  std::uint32_t pitches = 0;  ///< Of the first mirror, across the pupil.
  double obstruction = 0;

  [[nodiscard]] std::size_t slope_count() const { return std::size_t{2} * sensors * subapertures; }
  [[nodiscard]] std::size_t actuator_count() const;
};

const std::vector<Preset>& presets();
/// Throws InputError, naming the presets, if there is none of this name.
const Preset& find_preset(const std::string& name);

/// cells × cells, 1 where valid: a disc, less the central obstruction that leaves the preset's count.
std::vector<float> valid_mask(const Preset& preset);
// The next four are only for a preset with optics.

struct Conjugation {
  double altitude_m;
  double pitch_m;
};
Conjugation conjugation_of(const Preset& preset, std::size_t mirror);
Xy guide_star_arcsec(const Preset& preset, std::size_t sensor);
/// pitches + 1 across, 1 at each actuator. All mirrors have the same.
std::vector<float> actuator_mask(const Preset& preset);
/// Slopes × actuators, in pixels for a unit of command.
std::vector<float> interaction_matrix(const Preset& preset);

/// A row at a time, because the largest is 3.5 GB.
void for_each_matrix_row(const Preset& preset, const std::function<void(std::span<const float>)>& take);

}  // namespace tau0::sim
