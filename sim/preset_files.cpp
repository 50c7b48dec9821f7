#include "sim/preset_files.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <random>

#include "rtc/formats/arrays/fits_writer.hpp"
#include "sim/elt_optics.hpp"
#include "sim/preset_optics.hpp"

namespace tau0::sim {
namespace {

constexpr std::uint32_t natural_detector = 24;
constexpr double natural_rate_divisor = 4;
constexpr double truth_rate_divisor = 40;

std::string geometry_text(const Preset& preset) {
  if (preset.type == SensorType::pyramid) {
    const std::uint32_t near = (preset.detector / 2 - preset.cells) / 2;
    return fmt::format(R"("pupils": [[{0}, {0}], [{1}, {0}], [{0}, {1}], [{1}, {1}]], "valid": "valid.fits")", near,
                       near + preset.detector / 2);
  }
  return fmt::format(
      R"("window": {0}, "grid": {{"count": [{1}, {1}], "origin": [0, 0], "pitch": {0}, "valid": "valid.fits"}})",
      preset.detector / preset.cells, preset.cells);
}

std::string sensor_text(const Preset& preset, const std::string& name, const std::string& source, bool is_calibrated) {
  const char* pixels =
      is_calibrated ? R"("dark": "dark.fits", "flat": "flat.fits", "threshold": 5)" : R"("threshold": 3)";
  return fmt::format(
      R"(    {{
      "name": "{0}", "type": "{1}", "width": {2}, "height": {2}, "pixel_type": "u16",
      "source": "{3}",
      {4},{7}
      {5}{6}
    }})",
      name, name_of(preset.type), preset.detector, source,
      preset.has_lasers() ? R"("centroider": "matched-filter")" : pixels, geometry_text(preset),
      is_calibrated ? ",\n      \"reference\": \"reference.fits\"" : "",
      preset.has_lasers() ? R"( "optional": true,)" : R"( "min_flux": 50,)");
}

/// `role` has the keys for its part in the loop.
std::string slow_sensor_text(const std::string& name, const std::string& source, double rate_hz, std::uint32_t cells,
                             const char* role) {
  return fmt::format(
      R"(    {{
      "name": "{0}", "type": "shack-hartmann", "width": {1}, "height": {1}, "pixel_type": "u16",
      "source": "{2}", "rate_hz": {3:g},
      {6},
      "window": {4}, "grid": {{"count": [{5}, {5}], "origin": [0, 0], "pitch": {4}}}
    }})",
      name, natural_detector, source, rate_hz, natural_detector / cells, cells, role);
}

/// The keys for a run in real time. Lock-step has no use for them.
std::string timing_text(const Preset& preset) {
  const double period_us = 1e6 / preset.rate_hz;
  return fmt::format(R"(, "silence_us": 1000000}},
  "budget": {{"latency_us": {:g}, "jitter_us": {:g}, "percentile": 99.9}},
  "simulator": {{"readout_us": {:g}{}}})",
                     period_us, period_us / 10, preset.readout_us,
                     preset.has_optics ? R"(, "interaction": "interaction.fits")" : "");
}

bool has_grid(const Preset& preset, const PresetOptions& options) {
  return options.has_grid && preset.matrix != PresetMatrix::random;
}

std::string config_text(const Preset& preset, const PresetOptions& options) {
  const std::vector<std::string> names = device_names(preset);
  std::vector<std::string> sensors;
  std::vector<std::string> mirrors;
  sensors.reserve(preset.sensors);
  for (std::size_t s = 0; s < preset.sensors; ++s)
    sensors.push_back(sensor_text(preset, names[s], options.addresses.at(s), !options.has_optics));
  const auto add_slow_sensor = [&](double rate_divisor, std::uint32_t cells, const char* role) {
    sensors.push_back(slow_sensor_text(names[sensors.size()], options.addresses.at(sensors.size()),
                                       preset.rate_hz / rate_divisor, cells, role));
  };
  for (const NaturalStar& star : preset.natural_stars)
    add_slow_sensor(natural_rate_divisor, star.cells, R"("optional": true, "gain": 0.5)");
  if (preset.has_lasers())
    add_slow_sensor(truth_rate_divisor, truth_star.cells, R"("truth": {"frames": 10, "gain": 0.2})");
  std::vector<std::uint32_t> actuators = preset.actuators;
  if (preset.has_lasers()) {
    actuators.insert(actuators.end(), preset.sensors, 2);
    actuators.push_back(1);
  }
  mirrors.reserve(actuators.size());
  for (std::size_t m = 0; m < actuators.size(); ++m) {
    mirrors.push_back(fmt::format(
        R"(    {{"name": "{}", "actuators": {}, "limit": 1.0, "max_step": 0.25, "safe_shape": 0, "sink": "{}"{}}})",
        names[sensors.size() + m], actuators[m], options.addresses.at(sensors.size() + m),
        has_grid(preset, options) && m < preset.actuators.size() ? fmt::format(R"(, "grid": "{}")", preset_grid_name)
                                                                 : ""));
  }
  const double leak =
      preset.has_lasers() ? 0.001 : 0.01;  // A slow star's gain is low, so a leak leaves more of its error.
  // At the default, a tomographic matrix does not compress.
  const char* tolerance = options.has_optics && preset.has_elt_optics() ? R"(, "tolerance": 0.01)" : "";
  return fmt::format(R"({{
  "format": 1,
  "label": "{}{}",
  "rate_hz": {:g},
  "sensors": [
{}
  ],
  "reconstructor": {{"matrix": {}, "precision": "{}"{}}},
  "controller": {{"gain": 0.4, "leak": {}}},
  "mirrors": [
{}
  ],
  "safety": {{"ramp_frames": 20, "saturated_share": 0.2, "saturated_frames": 100, "unsent_frames": {:g}{}
}}
)",
                     preset.name, options.has_optics ? "" : preset.remark(), preset.rate_hz, fmt::join(sensors, ",\n"),
                     options.has_optics ? "null" : fmt::format("\"{}\"", preset_matrix_name),
                     name_of(options.precision), tolerance, leak, fmt::join(mirrors, ",\n"), preset.rate_hz,
                     options.has_optics && preset.has_optics ? "},\n  \"lock_step\": true" : timing_text(preset));
}

void write_calibration(const Preset& preset, const std::filesystem::path& folder) {
  std::mt19937 random(preset.detector);
  const auto write_scatter = [&](const std::string& stem, const Shape& shape, float mean, float spread) {
    std::uniform_real_distribution<float> value(mean - spread, mean + spread);
    std::vector<float> values(size_of(shape));
    for (float& entry : values) entry = value(random);
    write_fits(folder / (stem + ".fits"), shape, stem, values);
  };
  write_scatter("dark", {preset.detector, preset.detector}, 100, 5);
  write_scatter("flat", {preset.detector, preset.detector}, 1, 0.05F);
  write_scatter("reference", {std::size_t{2} * preset.subapertures}, 0, 0.05F);
  if (preset.has_optics) {
    write_fits(folder / "interaction.fits", {preset.slope_count(), preset.actuator_count()},
               "interaction matrix, slopes x actuators", interaction_matrix(preset));
  }
}

}  // namespace

std::vector<std::string> device_names(const Preset& preset) {
  std::vector<std::string> names;
  const auto add = [&](const std::string& stem, std::size_t count) {
    for (std::size_t i = 1; i <= count; ++i) names.push_back(count == 1 ? stem : stem + std::to_string(i));
  };
  add(preset.has_lasers() ? "lgs" : "wfs", preset.sensors);
  add("ngs", preset.natural_stars.size());
  add("truth", preset.has_lasers() ? 1 : 0);
  add("dm", preset.actuators.size());
  if (preset.has_lasers()) {
    add("jitter", preset.sensors);
    add("focus", 1);
  }
  return names;
}

std::vector<std::string> preset_file_names(const Preset& preset, const PresetOptions& options) {
  if (options.has_optics && preset.has_elt_optics())
    return {preset_config_name, preset_optics_name, preset_grid_name, high_grid_name, "valid.fits"};
  if (options.has_optics) return {preset_config_name, preset_optics_name, preset_grid_name, "valid.fits"};
  std::vector<std::string> names{preset_config_name, preset_matrix_name, "dark.fits",
                                 "flat.fits",        "reference.fits",   "valid.fits"};
  if (preset.has_optics) names.emplace_back("interaction.fits");
  if (has_grid(preset, options)) names.emplace_back(preset_grid_name);
  return names;
}

void write_preset(const Preset& preset, const PresetOptions& options, const std::filesystem::path& folder) {
  write_fits(folder / "valid.fits", {preset.cells, preset.cells}, "valid mask", valid_mask(preset));
  if ((options.has_optics && preset.has_optics) || has_grid(preset, options)) {
    write_fits(folder / preset_grid_name, {preset.pitches + 1, preset.pitches + 1}, "actuator mask",
               actuator_mask(preset));
  }
  if (options.has_optics) {
    preset.has_elt_optics() ? write_elt_optics(preset, folder)
                            : write_text(folder / preset_optics_name, optics_text(preset));
  } else {
    write_calibration(preset, folder);
  }
  write_text(folder / preset_config_name, config_text(preset, options));
}

}  // namespace tau0::sim
