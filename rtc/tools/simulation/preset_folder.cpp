#include "rtc/tools/simulation/preset_folder.hpp"

#include <fmt/format.h>

#include "rtc/base/console.hpp"
#include "rtc/base/error.hpp"
#include "rtc/base/exit_status.hpp"
#include "rtc/base/stop_signal.hpp"
#include "rtc/formats/arrays/fits_writer.hpp"
#include "sim/preset_files.hpp"
#include "sim/preset_matrix.hpp"
#include "sim/preset_optics.hpp"

namespace tau0::simulation {
namespace {

constexpr std::size_t first_port = 5000;

void check_room(const sim::Preset& preset, const sim::PresetOptions& settings, const std::filesystem::path& folder) {
  for (const std::string& name : sim::preset_file_names(preset, settings)) {
    if (!exists(symlink_status(folder / name))) continue;
    throw InputError((folder / name).string() + " exists already", "init overwrites nothing: pick another folder");
  }
  const auto needed = static_cast<double>(sizeof(float) * preset.actuator_count() * preset.slope_count());
  const auto available = static_cast<double>(space(folder).available);
  if (needed > available) {
    throw InputError(fmt::format("the matrix of {} needs {:.0f} MB, but {} has room for {:.0f} MB", preset.name,
                                 needed / 1e6, folder.string(), available / 1e6));
  }
}

int write_optical_bench(const sim::Preset& preset, const sim::PresetOptions& settings,
                        const std::filesystem::path& folder) {
  sim::write_preset(preset, settings, folder);
  if (preset.has_elt_optics()) {
    print(fmt::format(R"(wrote {0} and {1}, without a matrix
tomography makes a physical one, in about an hour of one core and 25 GB of memory:
  tau0 calibrate reconstructor --config {0} --optics {1} --out {2} --save-config {3}
)",
                      (folder / sim::preset_config_name).string(), (folder / sim::preset_optics_name).string(),
                      (folder / sim::preset_matrix_name).string(), (folder / "tomography.json").string()));
    return done;
  }
  print(fmt::format(R"(wrote {0} and {1}: a bench that is not calibrated
to calibrate it, run these side by side:
  tau0 run {0} --control 127.0.0.1:7070
  tau0 sim {0} --optics {1} --light-switch {2}
  tau0 calibrate all {0} --optics {1} --out {3} --light-off 'echo off > {2}' --lamp-on 'echo lamp > {2}'
)",
                    (folder / sim::preset_config_name).string(), (folder / sim::preset_optics_name).string(),
                    (folder / "light").string(), (folder / "calibration").string()));
  return done;
}

}  // namespace

int write_preset_folder(const InitOptions& options) {
  const sim::Preset& preset = sim::find_preset(options.preset);
  const std::filesystem::path folder = options.folder;
  if (options.has_optics && !preset.has_elt_optics()) sim::require_optics(preset);
  sim::PresetOptions settings{.has_optics = options.has_optics || preset.has_lasers()};
  if (options.has_optics && preset.has_elt_optics()) settings.precision = Precision::compressed;
  prepare_folder(folder);
  check_room(preset, settings, folder);

  for (const std::string& name : sim::device_names(preset)) {
    settings.addresses.push_back(options.transport == "shm"
                                     ? fmt::format("shm://{}-{}", preset.name, name)
                                     : fmt::format("udp://127.0.0.1:{}", first_port + settings.addresses.size()));
  }
  catch_stop_signals();
  if (settings.has_optics) return write_optical_bench(preset, settings, folder);
  FitsWriter matrix(folder / sim::preset_matrix_name, {preset.actuator_count(), preset.slope_count()},
                    std::string("reconstructor, actuators x slopes") + preset.remark());
  sim::for_each_matrix_row(preset, [&](std::span<const float> row) {
    if (is_stop_requested()) throw Error("interrupted; nothing was written");
    matrix.append(row);
  });
  matrix.commit();
  sim::write_preset(preset, settings, folder);

  print(fmt::format(
      "wrote {0} and its arrays{1}\nto try it, run these side by side:\n  tau0 run {0} --closed\n  tau0 sim {0}\n",
      (folder / sim::preset_config_name).string(), preset.remark()));
  return done;
}

}  // namespace tau0::simulation
