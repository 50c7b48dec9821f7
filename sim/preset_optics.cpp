#include "sim/preset_optics.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>

#include "rtc/base/error.hpp"

namespace tau0::sim {
namespace {

std::string sensor_entry(const Preset& preset, std::size_t sensor) {
  const Xy star = guide_star_arcsec(preset, sensor);
  // 2,000 photons on half a metre square, for all but the finest subapertures.
  double photons = preset.cells > 16 ? 1000 : 2000;
  if (preset.type == SensorType::pyramid) photons = 2000 * std::pow(2 * preset_diameter_m / preset.cells, 2);
  const std::string head = preset.type == SensorType::pyramid
                               ? R"("modulation": 3)"
                               : fmt::format(R"("pixel_arcsec": {})", preset.cells > 16 ? 0.5 : 0.25);
  return fmt::format(R"(    {{"direction_arcsec": [{}, {}], "wavelength_nm": 700, {},
     "photons": {:g}, "lamp_photons": 40000, "read_noise": 1, "bias": 100}})",
                     star.x, star.y, head, photons);
}

/// Each is launched from beside the pupil: on its star's side, or along x for the one on the axis.
std::string laser_entry(const Preset& preset, std::size_t sensor) {
  const Xy star = guide_star_arcsec(preset, sensor);
  const Xy launch_m = star.x == 0 ? Xy{4.4, 0} : Xy{std::copysign(3.1, star.x), std::copysign(3.1, star.y)};
  return fmt::format(R"(    {{"direction_arcsec": [{}, {}], "altitude_m": 90000, "launch_m": [{}, {}], "spot_arcsec": 1,
     "sees_tilt": false, "sees_focus": false, "jitter_arcsec": 0.2, "wavelength_nm": 589, "pixel_arcsec": 0.6,
     "photons": 1500, "lamp_photons": 40000, "read_noise": 1, "bias": 100}})",
                     star.x, star.y, launch_m.x, launch_m.y);
}

/// A pixel is just under λ over a subaperture's side: with a larger one, a corrected spot's centroid is not linear.
std::string natural_star_entry(const NaturalStar& star) {
  const std::uint32_t subapertures = star.cells * star.cells;
  return fmt::format(R"(    {{"direction_arcsec": [{}, {}], "wavelength_nm": 1650, "pixel_arcsec": {:g},
     "photons": {}, "lamp_photons": 40000, "read_noise": 1, "bias": 100}})",
                     star.direction_arcsec.x, star.direction_arcsec.y, 0.04 * star.cells, 4000 / subapertures);
}

void add_laser_mirrors(const Preset& preset, std::vector<std::string>& mirrors) {
  std::vector<std::size_t> lasers;
  for (std::size_t s = 0; s < preset.sensors; ++s) {
    mirrors.push_back(
        fmt::format(R"(    {{"kind": "jitter", "sensors": [{}], "unit_arcsec": 3, "delay_frames": 2}})", s));
    lasers.push_back(s);
  }
  mirrors.push_back(fmt::format(R"(    {{"kind": "focus", "sensors": [{}], "unit_m": 2e-6, "delay_frames": 2}})",
                                fmt::join(lasers, ", ")));
}

std::string mirror_entry(const Preset& preset, std::size_t mirror) {
  const Conjugation conjugation = conjugation_of(preset, mirror);
  return fmt::format(R"(    {{"altitude_m": {:g}, "pitch_m": {:g}, "grid": "{}", "coupling": {}, "unit_m": 3e-6, )"
                     R"("delay_frames": 2}})",
                     conjugation.altitude_m, conjugation.pitch_m, preset_grid_name, preset_coupling);
}

/// For several stars, five by five across the square that they span.
std::string science_directions(const Preset& preset) {
  if (preset.sensors == 1) return "[0, 0]";
  const double step = std::abs(guide_star_arcsec(preset, 0).x) / 2;
  std::vector<std::string> rows;
  for (int y = -2; y <= 2; ++y) {
    std::vector<std::string> row;
    for (int x = -2; x <= 2; ++x) row.push_back(fmt::format("[{:g}, {:g}]", x * step, y * step));
    rows.push_back(fmt::format("\n    {}", fmt::join(row, ", ")));
  }
  return fmt::format("{}\n  ", fmt::join(rows, ","));
}

}  // namespace

void require_optics(const Preset& preset) {
  if (preset.has_optics) return;
  std::vector<std::string> names;
  for (const Preset& other : presets()) {
    if (other.has_optics) names.push_back(other.name);
  }
  throw InputError(fmt::format("--optics: {} is too large for the simulated optics", preset.name),
                   fmt::format("the presets with optics are {}", fmt::join(names, ", ")));
}

std::string optics_text(const Preset& preset) {
  std::vector<std::string> sensors;
  std::vector<std::string> mirrors;
  sensors.reserve(preset.sensors);
  for (std::size_t s = 0; s < preset.sensors; ++s)
    sensors.push_back(preset.has_lasers() ? laser_entry(preset, s) : sensor_entry(preset, s));
  for (const NaturalStar& star : preset.natural_stars) sensors.push_back(natural_star_entry(star));
  if (preset.has_lasers()) sensors.push_back(natural_star_entry(truth_star));
  mirrors.reserve(preset.actuators.size());
  for (std::size_t m = 0; m < preset.actuators.size(); ++m) mirrors.push_back(mirror_entry(preset, m));
  if (preset.has_lasers()) add_laser_mirrors(preset, mirrors);
  const char* sodium = R"(
  "sodium": {"thickness_m": 10000, "drift_m": 500, "drift_hz": 0.25},)";
  const char* layers = preset.sensors == 1 ? R"(    {"altitude_m": 0, "share": 1, "wind_m_s": 10, "wind_deg": 30})"
                                           : R"(    {"altitude_m": 0, "share": 0.6, "wind_m_s": 10, "wind_deg": 30},
    {"altitude_m": 4000, "share": 0.15, "wind_m_s": 12, "wind_deg": 140},
    {"altitude_m": 9000, "share": 0.25, "wind_m_s": 15, "wind_deg": 260})";
  return fmt::format(R"({{
  "format": 1,
  "telescope": {{"diameter_m": {:g}, "obstruction": {:g}}},
  "atmosphere": {{"r0_m": 0.15, "outer_scale_m": 25, "layers": [
{}
  ]}},{}
  "sensors": [
{}
  ],
  "mirrors": [
{}
  ],
  "science": {{"wavelength_nm": 1650, "directions_arcsec": [{}]}}
}}
)",
                     preset_diameter_m, preset.obstruction, layers, preset.has_lasers() ? sodium : "",
                     fmt::join(sensors, ",\n"), fmt::join(mirrors, ",\n"), science_directions(preset));
}

}  // namespace tau0::sim
