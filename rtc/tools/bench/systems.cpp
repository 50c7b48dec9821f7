#include "rtc/tools/bench/systems.hpp"

#include <fmt/format.h>

#include "rtc/base/error.hpp"
#include "rtc/base/memory_check.hpp"
#include "rtc/base/stop_signal.hpp"
#include "rtc/formats/arrays/output.hpp"
#include "sim/preset_files.hpp"
#include "sim/preset_matrix.hpp"

namespace tau0::bench {
namespace {

std::shared_ptr<const Matrix> matrix_of(const sim::Preset& preset) {
  auto matrix = std::make_shared<Matrix>(preset.actuator_count(), preset.slope_count());
  auto next = matrix->stored().begin();
  sim::for_each_matrix_row(preset, [&](std::span<const float> row) {
    if (is_stop_requested()) throw Error("interrupted");
    next = std::ranges::copy(row, next).out;
  });
  return matrix;
}

/// Puts the chosen matrix into the parameters, unless it is the random one, and returns its name.
std::string choose_matrix(const std::string& name, const std::string& matrix, Config& config) {
  if (matrix == random_matrix_name) return matrix;
  if (!matrix.empty()) {
    const std::shared_ptr<ArrayFile> file = with_context("--matrix", [&] { return ArrayFile::open(matrix, {}); });
    config.parameters.matrix =
        read_matrix("--matrix", file, config.system, config.conventions, MatrixStorage::in_memory);
    return matrix;
  }
  if (names_config(name)) {
    if (config.lacks_matrix) return random_matrix_name;
    config.parameters.matrix = load_matrix(config, MatrixStorage::in_memory);
    return config.matrix_file;
  }
  const sim::Preset& preset = sim::find_preset(name);
  if (preset.matrix == sim::PresetMatrix::random) return random_matrix_name;
  config.parameters.matrix = matrix_of(preset);
  return "physical";
}

const sim::Preset& find_timed_preset(const std::string& name) {
  const sim::Preset& preset = sim::find_preset(name);
  if (preset.has_lasers()) {
    throw InputError(name + " has no matrix until it is calibrated",
                     fmt::format("write it with tau0 init {} DIR, and name its configuration", name));
  }
  return preset;
}

}  // namespace

bool names_config(const std::string& name) {
  return name.find_first_of("./") != std::string::npos;
}

Config config_of(const std::string& name) {
  if (names_config(name)) return load_config(name, Role::simulator);
  const sim::Preset& preset = find_timed_preset(name);
  const TemporaryFolder folder;
  sim::write_preset(preset, {sim::device_names(preset)}, folder.path());
  Config config = load_config(folder.path() / sim::preset_config_name, Role::simulator);
  config.path = name;
  return config;
}

std::vector<std::string> checked_names(const std::vector<std::string>& names, const std::string& matrix) {
  if (!matrix.empty() && matrix != random_matrix_name && names.size() != 1)
    throw InputError("--matrix: a file is for one system", "name one preset or configuration");
  for (const std::string& name : names) names_config(name) ? void(config_of(name)) : void(find_timed_preset(name));
  std::vector<std::string> checked = names;
  for (const sim::Preset& preset : sim::presets()) {
    if (names.empty() && !preset.has_lasers()) checked.push_back(preset.name);
  }
  return checked;
}

Workload make_workload(const std::string& name, const std::string& matrix) {
  Config config = config_of(name);
  // The matrix, its packings in both precisions, and the frames and rings.
  double bytes = 10.0 * static_cast<double>(config.system.actuator_count() * config.system.slope_count());
  for (const Sensor& sensor : config.system.sensors) bytes += 60.0 * static_cast<double>(sensor.frame_bytes());
  require_memory(bytes, name, "name the other presets");
  std::string matrix_name = choose_matrix(name, matrix, config);
  return {name, std::move(config.system), std::move(config.parameters), std::move(matrix_name)};
}

}  // namespace tau0::bench
