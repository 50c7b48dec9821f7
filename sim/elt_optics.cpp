#include "sim/elt_optics.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>

#include "rtc/formats/arrays/fits_writer.hpp"
#include "sim/preset_optics.hpp"

namespace tau0::sim {
namespace {

void write_mirror_grid(Preset preset, std::size_t mirror, std::uint32_t pitches, double hole_pitches,
                       const std::filesystem::path& path) {
  preset.actuators = {preset.actuators[mirror]};
  preset.pitches = pitches;
  preset.hole_pitches = hole_pitches;
  write_fits(path, {pitches + 1, pitches + 1}, "actuator mask", actuator_mask(preset));
}

/// On a circle, each launched from beside the pupil on its own side.
std::string elt_laser_entry(const Preset& preset, std::size_t sensor) {
  constexpr double circle_arcsec = 45;
  constexpr double launch_m = 21;
  const double angle = 2 * std::numbers::pi * static_cast<double>(sensor) / preset.sensors;
  return fmt::format(R"(    {{"direction_arcsec": [{:.2f}, {:.2f}], "altitude_m": 90000, "launch_m": [{:.2f}, {:.2f}],
     "spot_arcsec": 1, "sees_tilt": false, "wavelength_nm": 589, "pixel_arcsec": 0.8, "photons": 1000, "read_noise": 1}})",
                     circle_arcsec * std::cos(angle), circle_arcsec * std::sin(angle), launch_m * std::cos(angle),
                     launch_m * std::sin(angle));
}

}  // namespace

void write_elt_optics(const Preset& preset, const std::filesystem::path& folder) {
  write_mirror_grid(preset, 0, preset.cells, 9, folder / preset_grid_name);
  write_mirror_grid(preset, 1, preset.cells + 2, 0, folder / high_grid_name);
  std::vector<std::string> sensors(preset.sensors);
  for (std::size_t s = 0; s < sensors.size(); ++s) sensors[s] = elt_laser_entry(preset, s);
  write_text(folder / preset_optics_name, fmt::format(R"({{
  "format": 1,
  "telescope": {{"diameter_m": 39, "obstruction": 0.28}},
  "atmosphere": {{"r0_m": 0.15, "outer_scale_m": 25, "layers": [
    {{"altitude_m": 0, "share": 0.55}},
    {{"altitude_m": 500, "share": 0.12}},
    {{"altitude_m": 2000, "share": 0.08}},
    {{"altitude_m": 4500, "share": 0.07}},
    {{"altitude_m": 8000, "share": 0.06}},
    {{"altitude_m": 12000, "share": 0.08}},
    {{"altitude_m": 16000, "share": 0.04}}
  ]}},
  "sodium": {{"thickness_m": 10000}},
  "sensors": [
{0}
  ],
  "mirrors": [
    {{"altitude_m": 0, "pitch_m": 0.4875, "grid": "{1}", "unit_m": 1e-5}},
    {{"altitude_m": 5000, "pitch_m": 0.5, "grid": "{2}", "unit_m": 1e-5}},
    {{"altitude_m": 12500, "pitch_m": 0.53, "grid": "{2}", "unit_m": 1e-5}}
  ],
  "science": {{"wavelength_nm": 2200, "directions_arcsec": [
    [-25, -25], [0, -25], [25, -25], [-25, 0], [0, 0], [25, 0], [-25, 25], [0, 25], [25, 25]
  ]}}
}}
)",
                                                      fmt::join(sensors, ",\n"), preset_grid_name, high_grid_name));
}

}  // namespace tau0::sim
