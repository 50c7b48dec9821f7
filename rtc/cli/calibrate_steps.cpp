// tau0 calibrate frame, dark, reference, delay, interaction and check: one step each.
#include <fmt/format.h>

#include <numeric>

#include "rtc/base/console.hpp"
#include "rtc/cli/calibrate_live.hpp"
#include "rtc/cli/commands.hpp"
#include "rtc/formats/arrays/fits_writer.hpp"
#include "rtc/formats/config/json_node.hpp"
#include "rtc/tools/calibration/light.hpp"
#include "rtc/tools/calibration/result_folder.hpp"
#include "rtc/tools/calibration/solution.hpp"

namespace tau0::cli {
namespace {

using calibration::sensor_key;

constexpr std::size_t usual_raw_frames = 16;

struct StepOptions {
  ReachOptions reach;
  std::optional<std::string> out;
  bool applies = false;
  std::optional<std::string> sensor;
  std::size_t frames = calibration::usual_frames;
  bool allows_light = false;
  std::optional<double> threshold_sigmas;
  PokeOptions pokes;
  std::optional<std::string> matrix;
  bool is_transposed = false;
};

/// What a step writes and sets. The files appear last, when nothing else can fail.
class StepResults {
 public:
  StepResults(const StepOptions& options, bool is_array) : options_(options) {
    if (!options.out) {
      if (is_array && !options.applies)
        throw InputError("the result would go nowhere", "give --out FILE, --apply, or both");
      return;
    }
    path_ = *options.out;
    if (!path_.has_filename() || (is_array && path_.extension() == ".npy"))
      throw InputError(fmt::format("--out: \"{}\" is no name for a {} file", *options.out, is_array ? "FITS" : "JSON"));
    std::vector<std::filesystem::path> inputs;
    for (const auto& name : {options.pokes.modes, options.matrix, options.reach.token_file}) {
      if (name) inputs.emplace_back(split_extension(*name).first);
    }
    with_context("--out", [&] {
      refuse_to_replace(path_, inputs);
      folder_.emplace(path_.has_parent_path() ? path_.parent_path() : ".");
    });
  }

  void add_array(const Shape& shape, const std::string& content, std::span<const float> values) {
    if (folder_) write_fits(pending(path_), shape, content, values);
  }
  void add_array(const System& system, std::size_t sensor, const Shape& shape, const std::string& content,
                 std::span<const float> values) {
    if (!folder_) return;
    write_fits(pending(options_.sensor ? path_ : calibration::file_for_sensor(path_, system, sensor)), shape, content,
               values);
  }
  void add_text(const std::string& text) {
    if (folder_) write_text(pending(path_), text);
  }

  int deliver(Workbench& bench, std::span<const Setting> settings) {
    if (folder_) folder_->refuse_to_replace({});
    if (options_.applies) {
      bench.loop.set(settings);
      for (const Setting& setting : settings)
        bench.display.result("set", setting.upload.empty() ? setting.key + "=" + setting.text : setting.key);
    }
    if (folder_) folder_->commit();
    for (const std::string& name : written_) bench.display.result("wrote", name);
    return done;
  }

 private:
  std::filesystem::path pending(const std::filesystem::path& file) {
    written_.push_back(file);
    return folder_->pending(file.filename());
  }

  const StepOptions& options_;
  std::filesystem::path path_;
  std::optional<calibration::ResultFolder> folder_;
  std::vector<std::string> written_;
};

std::vector<std::size_t> chosen_sensors(const System& system, const StepOptions& options, bool needs_pixels) {
  std::vector<std::size_t> chosen;
  std::vector<std::string_view> names;
  for (const Sensor& sensor : system.sensors) {
    if (sensor.name == options.sensor.value_or(sensor.name)) chosen.push_back(names.size());
    names.emplace_back(sensor.name);
  }
  if (chosen.empty())
    throw InputError(fmt::format("--sensor: there is no \"{}\"", *options.sensor), suggest(*options.sensor, names));
  std::erase_if(chosen, [&](std::size_t s) { return needs_pixels && system.sensors[s].type == SensorType::slopes; });
  if (chosen.empty()) throw InputError("a sensor of type slopes has no pixels");
  return chosen;
}

int take_frame(const StepOptions& options) {
  StepResults results(options, true);
  Workbench bench(options.reach);
  const std::vector<std::size_t> sensors = chosen_sensors(bench.system(), options, true);
  const std::vector<calibration::Exposure> exposures = expose(bench.loop, options.frames, "frame", sensors);
  for (const std::size_t s : sensors) {
    const Sensor& sensor = bench.system().sensors[s];
    const calibration::Exposure& exposure = exposures[s];
    const auto [least, most] = std::ranges::minmax(exposure.mean);
    bench.display.result("frame", fmt::format("{}: {} frames of {}, whose mean is from {:.5g} to {:.5g}", sensor.name,
                                              exposure.frames, name_of(sensor.pixel_type), least, most));
    if (const auto doubt = calibration::doubt_of_frame(exposure))
      bench.display.warn(fmt::format("sensor \"{}\" {}", sensor.name, *doubt));
    // Not their mean, from which calibrate geometry could tell neither the pixel type nor the noise of one frame.
    results.add_array(bench.system(), s, {exposure.frames, sensor.height, sensor.width}, "raw frames", exposure.stack);
  }
  return results.deliver(bench, {});
}

int take_dark(const StepOptions& options) {
  if (options.threshold_sigmas && !options.applies) throw InputError("--threshold-sigmas needs --apply");
  StepResults results(options, true);
  Workbench bench(options.reach);
  std::vector<Setting> settings;
  for (const auto& dark :
       bench.darks(chosen_sensors(bench.system(), options, true), options.frames, options.allows_light)) {
    const Sensor& sensor = bench.system().sensors[dark.sensor];
    results.add_array(bench.system(), dark.sensor, {sensor.height, sensor.width}, "dark", dark.image);
    settings.push_back(bench.loop.upload(sensor_key(dark.sensor, "dark"), {sensor.height, sensor.width}, dark.image));
    if (options.threshold_sigmas)
      settings.push_back(
          {sensor_key(dark.sensor, "threshold"), fmt::format("{:.3g}", *options.threshold_sigmas * dark.noise)});
  }
  return results.deliver(bench, settings);
}

int take_reference(const StepOptions& options) {
  StepResults results(options, true);
  Workbench bench(options.reach);
  std::vector<Setting> settings;
  for (const auto& reference : bench.references(chosen_sensors(bench.system(), options, false), options.frames)) {
    const Shape shape{reference.slopes.size()};
    results.add_array(bench.system(), reference.sensor, shape, "reference slopes", reference.slopes);
    settings.push_back(bench.loop.upload(sensor_key(reference.sensor, "reference"), shape, reference.slopes));
  }
  return results.deliver(bench, settings);
}

int take_delay(const StepOptions& options) {
  StepResults results(options, false);
  Workbench bench(options.reach);
  if (options.applies && !bench.loop.is_pseudo_open())
    throw InputError("--apply: only pseudo open-loop control takes a delay, and this controller does not use it");
  const std::vector<calibration::Delay> delays = bench.delays(options.pokes.amplitude);
  results.add_text(calibration::describe_findings(bench.system(), {.delays = delays}));
  return results.deliver(bench, std::array{calibration::delay_setting(bench.system(), delays)});
}

int take_interaction(const StepOptions& options) {
  StepResults results(options, true);
  Workbench bench(options.reach);
  const calibration::InteractionPlan plan = options.pokes.plan(bench.system());
  const bool feeds_back = options.applies && bench.loop.is_pseudo_open();
  if (feeds_back && options.pokes.modes)
    throw InputError("--apply: pseudo open-loop control needs a zonal matrix, not --modes");
  const std::vector<calibration::Delay> delays = bench.delays({});
  const calibration::MeasuredInteraction measured = bench.interaction(delays, plan);
  const Shape shape{measured.slopes, measured.columns};
  results.add_array(shape, measured.content(), measured.values);
  std::vector<Setting> settings;
  if (feeds_back) {
    settings.push_back(bench.loop.upload(calibration::pseudo_interaction_key, shape, measured.values));
  } else if (options.applies) {
    const auto solved = calibration::solve(bench.system(), measured, {.modes = plan.modes});
    bench.show(solved);
    bench.check(solved.matrix, {bench.check_amplitudes(delays, measured, plan), slowest_timing(delays)});
    settings = calibration::matrix_settings(bench.loop, solved.matrix);
  }
  return results.deliver(bench, settings);
}

std::vector<float> matrix_to_check(const Workbench& bench, const StepOptions& options) {
  if (!options.matrix) return bench.loop.array("reconstructor.matrix");
  const System& system = bench.system();
  const std::shared_ptr<ArrayFile> file = with_context("--matrix", [&] { return ArrayFile::open(*options.matrix); });
  const auto matrix = read_matrix("--matrix", file, system, options.is_transposed, Keeping::in_memory);
  std::vector<float> room(system.actuator_count() * system.slope_count());
  const std::span<const float> rows = matrix->rows(0, room);
  return {rows.begin(), rows.end()};
}

int take_check(const StepOptions& options) {
  StepResults results(options, false);
  Workbench bench(options.reach);
  const std::vector<float> matrix = matrix_to_check(bench, options);
  if (std::ranges::all_of(matrix, [](float value) { return value == 0; }))
    throw Error(options.matrix ? *options.matrix + " is all zeros" : "the controller has no matrix to check",
                "run tau0 calibrate all");
  const std::vector<calibration::Delay> delays = bench.delays({});
  const bool is_pseudo_open = bench.loop.is_pseudo_open();
  const calibration::Checked checked = bench.check(
      matrix, {probe_mirrors(bench.player, delays, options.pokes.amplitude), slowest_timing(delays), is_pseudo_open});
  if (const auto objection = bench.gain_objection(delays, checked.size)) throw Error(*objection);
  results.add_text(calibration::describe_findings(bench.system(), {.delays = delays, .checked = checked}));
  results.deliver(bench, options.applies ? calibration::matrix_settings(bench.loop, matrix) : std::vector<Setting>());
  print(options.matrix && !options.applies ? "with this matrix, the loop is safe to close\n"
                                           : "the loop is safe to close\n");
  return done;
}

void add_step(Arguments& command, StepOptions& options, const std::string& out_help) {
  command.text("--out", options.out, out_help).shown_as("FILE");
  add_reach(command, options.reach);
}

void add_averaging(Arguments& command, StepOptions& options, std::size_t least) {
  command.text("--sensor", options.sensor, "Only this one; else several sensors get FILE-NAME.fits each")
      .shown_as("NAME");
  command.number<std::size_t>("--frames", options.frames, least, 10'000'000,
                              fmt::format("a whole number from {} on", least),
                              fmt::format("How many to take (default: {})", options.frames));
}

}  // namespace

void declare_frame(Arguments& calibrate) {
  calibrate.command("frame", "Take a cube of raw frames, to find the geometry in", take_frame,
                    [](Arguments& command, StepOptions& options) {
                      command.text("--out", options.out, "The FITS file to write").shown_as("FILE").required();
                      add_reach(command, options.reach);
                      options.frames = usual_raw_frames;
                      add_averaging(command, options, 1);
                    });
}

void declare_measurements(Arguments& calibrate) {
  calibrate.command("dark", "Measure darks and the noise, with the light off", take_dark,
                    [](Arguments& command, StepOptions& options) {
                      add_step(command, options, "The FITS file to write");
                      command.flag("--apply", options.applies, "Set the darks in the controller");
                      add_averaging(command, options, 8);
                      add_threshold(command, options.threshold_sigmas,
                                    "With --apply, also set the threshold to so many times the noise");
                      command.flag("--allow-light", options.allows_light, "Go on even if there seems to be light");
                    });
  calibrate.command("reference", "Measure the slopes of the calibration source, with the mirrors at rest",
                    take_reference, [](Arguments& command, StepOptions& options) {
                      add_step(command, options, "The FITS file to write");
                      command.flag("--apply", options.applies, "Set the references in the controller");
                      add_averaging(command, options, 1);
                    });
  calibrate.command("delay", "Measure the loop's delay in frames", take_delay,
                    [](Arguments& command, StepOptions& options) {
                      add_step(command, options, "The JSON file to write");
                      command.flag("--apply", options.applies, "Set the delay of pseudo open-loop control");
                      add_amplitude(command, options.pokes.amplitude);
                    });
  calibrate.command("interaction", "Measure the interaction matrix", take_interaction,
                    [](Arguments& command, StepOptions& options) {
                      add_step(command, options, "The FITS file to write: slopes × actuators, or × modes");
                      command.flag("--apply", options.applies,
                                   "Invert it, check that and set it; or give it to pseudo open-loop control");
                      add_pokes(command, options.pokes);
                    });
}

void declare_check(Arguments& calibrate) {
  calibrate.command(
      "check", "Check a reconstructor's sign, size and registration, with the loop open", take_check,
      [](Arguments& command, StepOptions& options) {
        add_step(command, options, "The JSON file to write");
        const Argument matrix =
            command.text("--matrix", options.matrix, "Check this one, and not the controller's").shown_as("FILE");
        command.flag("--transpose", options.is_transposed, "It is slopes × actuators").needs(matrix);
        command.flag("--apply", options.applies, "Set it in the controller if it passes").needs(matrix);
        add_amplitude(command, options.pokes.amplitude);
      });
}

}  // namespace tau0::cli
