// tau0 calibrate all: from the darks to a checked reconstructor.
#include <fmt/format.h>
#include <poll.h>
#include <unistd.h>

#include <numeric>

#include "rtc/base/child_process.hpp"
#include "rtc/base/console.hpp"
#include "rtc/base/stop_signal.hpp"
#include "rtc/cli/calibrate_live.hpp"
#include "rtc/cli/commands.hpp"
#include "rtc/formats/arrays/fits_writer.hpp"
#include "rtc/tools/calibration/result_folder.hpp"
#include "rtc/tools/calibration/solution.hpp"
#include "rtc/tools/reconstruction/inputs.hpp"
#include "rtc/tools/reconstruction/optical_model.hpp"

namespace tau0::cli {
namespace {

using calibration::sensor_key;

struct AllOptions {
  std::string config;
  std::string out;
  ReachOptions reach;
  std::optional<std::string> light_off;
  std::optional<std::string> lamp_on;
  bool keeps_dark = false;
  bool keeps_reference = false;
  bool allows_light = false;
  std::optional<double> threshold_sigmas;
  PokeOptions pokes;
  reconstruction::Settings inversion;
  bool is_karhunen_loeve = false;
  std::optional<std::string> gains;
  std::vector<std::string> grids;
  std::optional<std::string> optics;
};

void run_user_command(const std::string& option, const std::string& command) {
  ChildProcess shell({"/bin/sh", "-c", command});
  while (!shell.wait(0.05)) {
    if (is_stop_requested()) throw Error("interrupted");
  }
  std::string output = shell.output();
  output.erase(output.find_last_not_of('\n') + 1);
  if (!output.empty()) tell(output);
  if (shell.status() != 0)
    throw Error(fmt::format("{}: \"{}\" ended with status {}", option, command, *shell.status()));
}

void ask_user(const std::string& request) {
  tell(request + ", and press Enter");
  for (char letter = 0; letter != '\n';) {
    if (is_stop_requested()) throw Error("interrupted");
    pollfd input{STDIN_FILENO, POLLIN};
    if (poll(&input, 1, 100) > 0 && read(STDIN_FILENO, &letter, 1) != 1)
      throw Error("interrupted: the input has ended");
  }
}

bool takes_darks(const AllOptions& options, const System& system) {
  return !options.keeps_dark &&
         std::ranges::any_of(system.sensors, [](const Sensor& sensor) { return sensor.type != SensorType::slopes; });
}

void require_light_switches(const AllOptions& options, const System& system) {
  if (options.keeps_dark && (options.light_off || options.threshold_sigmas))
    throw InputError("--keep-dark measures no dark, so it cannot go with --light-off or --threshold-sigmas");
  if (!takes_darks(options, system) || (options.light_off && options.lamp_on) || isatty(STDIN_FILENO) != 0) return;
  throw InputError("there is no terminal on which to ask for the light to be switched",
                   "give --light-off COMMAND and --lamp-on COMMAND; or --keep-dark, with the lamp on");
}

void require_same_system(const Config& config, const System& running) {
  const auto same_sensor = [](const Sensor& a, const Sensor& b) {
    const auto same = [](const Point& p, const Point& q) { return p.x == q.x && p.y == q.y; };
    return a.name == b.name && a.type == b.type && a.width == b.width && a.height == b.height && a.window == b.window &&
           std::ranges::equal(a.subapertures, b.subapertures, same) && std::ranges::equal(a.pupils, b.pupils, same);
  };
  const auto same_mirror = [](const Mirror& a, const Mirror& b) {
    return a.name == b.name && a.actuators == b.actuators;
  };
  const bool has_sensors = std::ranges::equal(config.system.sensors, running.sensors, same_sensor);
  if (has_sensors && std::ranges::equal(config.system.mirrors, running.mirrors, same_mirror)) return;
  throw InputError(fmt::format("{} has other {} than the running controller", config.path.string(),
                               has_sensors ? "mirrors" : "sensors"),
                   "give the configuration that it was started with, or start it with this one");
}

/// Reads all that the inversion needs, so that a bad file is found before anything is measured.
calibration::Wishes read_wishes(const AllOptions& options, Config& config) {
  calibration::Wishes wishes{.settings = options.inversion};
  reconstruction::Settings& settings = wishes.settings;
  if (options.optics && !options.grids.empty())
    throw InputError("--grid and --optics both describe the mirrors", "give one of them");
  if (options.is_karhunen_loeve && options.pokes.modes)
    throw InputError("--kl and --modes each give a basis", "pick one");
  settings.places = reconstruction::read_places(options.grids);
  if (options.gains) settings.gains = reconstruction::read_gains(*options.gains);
  if (options.is_karhunen_loeve) settings.basis = reconstruction::Basis::karhunen_loeve;
  const bool needs_places = options.is_karhunen_loeve || settings.slaved_below > 0;
  if (options.optics) {
    const Optics optics = load_optics(*options.optics, config.system);
    config.inputs.insert(config.inputs.end(), optics.inputs.begin(), optics.inputs.end());
    settings.places = reconstruction::places_of(optics);
    const bool is_least_squares = needs_places || options.pokes.modes || options.gains || settings.keep ||
                                  settings.condition || settings.tikhonov;
    if (!is_least_squares && calibration::has_several_altitudes(optics)) wishes.tomography = optics;
  }
  if (needs_places && settings.places.size() != config.system.actuator_count()) {
    throw InputError(fmt::format("--kl and --slave need the places of all {} actuators, but have {}",
                                 config.system.actuator_count(), settings.places.size()),
                     "give --grid for each mirror, or --optics");
  }
  for (const auto& name : {options.pokes.modes, options.gains}) {
    if (name) config.inputs.emplace_back(split_extension(*name).first);
  }
  config.inputs.insert(config.inputs.end(), options.grids.begin(), options.grids.end());
  return wishes;
}

class WholeCalibration {
 public:
  WholeCalibration(const AllOptions& options, Config config, calibration::Wishes wishes)
      : options_(options),
        config_(std::move(config)),
        wishes_(std::move(wishes)),
        sensors_(config_.system.sensors.size()) {
    std::iota(sensors_.begin(), sensors_.end(), 0);
    require_same_system(config_, bench_.system());
  }

  void run() {
    const calibration::InteractionPlan plan = options_.pokes.plan(config_.system);
    wishes_.modes = plan.modes;
    const bool is_pseudo_open = wishes_.tomography || bench_.loop.is_pseudo_open();
    if (is_pseudo_open && !plan.modes.empty())
      throw InputError("pseudo open-loop control needs a zonal matrix, not --modes");
    if (takes_darks(options_, config_.system)) {
      switch_light("--light-off", options_.light_off, "switch all light off");
      take_darks();
      switch_light("--lamp-on", options_.lamp_on, "switch the calibration source on");
    } else if (options_.lamp_on) {
      run_user_command("--lamp-on", *options_.lamp_on);
    }
    if (!options_.keeps_reference) take_references();
    const std::vector<calibration::Delay> delays = bench_.delays({});
    const calibration::MeasuredInteraction measured = bench_.interaction(delays, plan);
    bench_.display.progress("inverting", 0, 0);
    const reconstruction::Reconstructor solved = calibration::solve(config_.system, measured, wishes_);
    bench_.show(solved);
    const calibration::Checked checked = bench_.check(
        solved.matrix,
        {bench_.check_amplitudes(delays, measured, plan), slowest_timing(delays), wishes_.tomography.has_value()});

    write_fits(folder_.pending("interaction.fits"), {measured.slopes, measured.columns}, measured.content(),
               measured.values);
    write_text(folder_.pending("calibration.json"),
               calibration::describe_findings(config_.system, {delays, &measured, checked}));
    add_matrix(solved);
    if (is_pseudo_open) add_pseudo_open_loop(delays);
    deliver();
    conclude(bench_.gain_objection(delays, checked.size));
  }

 private:
  void switch_light(const std::string& option, const std::optional<std::string>& command, const std::string& request) {
    bench_.display.clear();
    if (command) return run_user_command(option, *command);
    ask_user(request);
  }

  void store(std::size_t sensor, const std::string& name, const Shape& shape, std::span<const float> values) {
    const std::string file = calibration::file_for_sensor(name + ".fits", config_.system, sensor);
    write_fits(folder_.pending(file), shape, name, values);
    changes_[sensor_key(sensor, name)] = fmt::format("\"{}\"", file);
  }

  // The later steps need the darks in force.
  void take_darks() {
    for (const calibration::Dark& dark : bench_.darks(sensors_, calibration::usual_frames, options_.allows_light)) {
      const Sensor& sensor = config_.system.sensors[dark.sensor];
      store(dark.sensor, "dark", {sensor.height, sensor.width}, dark.image);
      trial_.set_array(sensor_key(dark.sensor, "dark"), {sensor.height, sensor.width}, dark.image);
      // Without a threshold, half of the noise would count as light, and pull each spot to its window's centre.
      const std::string key = sensor_key(dark.sensor, "threshold");
      const double given = bench_.loop.number(key).value_or(0);
      if (!options_.threshold_sigmas && (sensor.type != SensorType::shack_hartmann || given != 0)) {
        if (given != 0)
          bench_.display.result("", fmt::format("{} stays {:g}; --threshold-sigmas replaces it", key, given));
        continue;
      }
      const std::string threshold =
          fmt::format("{:.3g}", options_.threshold_sigmas.value_or(calibration::usual_threshold_sigmas) * dark.noise);
      trial_.set_number(key, threshold);
      bench_.display.result("", fmt::format("{}={}", key, threshold));
    }
  }

  void take_references() {
    for (const calibration::Reference& reference : bench_.references(sensors_, calibration::usual_frames)) {
      store(reference.sensor, "reference", {reference.slopes.size()}, reference.slopes);
      settings_.push_back(
          bench_.loop.upload(sensor_key(reference.sensor, "reference"), {reference.slopes.size()}, reference.slopes));
    }
  }

  void add_matrix(const reconstruction::Reconstructor& solved) {
    write(folder_.pending("matrix.fits"), solved);
    settings_.push_back({"reconstructor.matrix", "matrix.fits", folder_.pending("matrix.fits")});
    settings_.push_back({"reconstructor.transpose", "false"});
    changes_["reconstructor.matrix"] = R"("matrix.fits")";
    changes_["reconstructor.transpose"] = "";
  }

  void add_pseudo_open_loop(std::span<const calibration::Delay> delays) {
    settings_.push_back({calibration::pseudo_interaction_key, "interaction.fits", folder_.pending("interaction.fits")});
    changes_[calibration::pseudo_interaction_key] = R"("interaction.fits")";
    const Setting& delay = settings_.emplace_back(calibration::delay_setting(config_.system, delays));
    changes_[delay.key] = delay.text;
  }

  void deliver() {
    folder_.carry_over(bench_.loop, config_, changes_);
    folder_.derive_config(config_.path, changes_);
    with_context("--out", [&] { folder_.refuse_to_replace(config_.inputs); });
    if (is_stop_requested()) throw Error("interrupted");
    bench_.loop.set(settings_);
    trial_.keep();
    folder_.commit();
  }

  void conclude(const std::optional<Error>& objection) {
    bench_.display.result("wrote", (std::filesystem::path(options_.out) / "config.json").string() +
                                       " and its arrays, which the controller has too");
    // The measurements are sound and stay, but a script must not go on to close the loop.
    if (objection)
      throw Error(objection->what(),
                  objection->hint() + ", and put that in config.json; the calibration itself is sound");
    print("the loop is safe to close\n");
  }

  const AllOptions& options_;
  Config config_;
  calibration::Wishes wishes_;
  std::vector<std::size_t> sensors_;
  Workbench bench_{options_.reach};
  calibration::ResultFolder folder_{options_.out};
  calibration::Trial trial_{bench_.loop};
  std::vector<Setting> settings_;               ///< For the controller, once all has passed.
  std::map<std::string, std::string> changes_;  ///< For the configuration.
};

int calibrate_all(const AllOptions& options) {
  Config config = load_config(options.config, Role::simulator);
  require_light_switches(options, config.system);
  calibration::Wishes wishes = read_wishes(options, config);
  for (const char* name : {"config.json", "matrix.fits", "interaction.fits"})
    with_context("--out", [&] { refuse_to_replace(std::filesystem::path(options.out) / name, config.inputs); });
  WholeCalibration(options, std::move(config), std::move(wishes)).run();
  return done;
}

void add_light_arguments(Arguments command, AllOptions& options) {
  command.text("--light-off", options.light_off, "A shell command that darkens the sensors; else you are asked to")
      .shown_as("COMMAND");
  command.text("--lamp-on", options.lamp_on, "One that lights them with the calibration source").shown_as("COMMAND");
  command.flag("--keep-dark", options.keeps_dark, "Keep the controller's darks and thresholds");
  command.flag("--keep-reference", options.keeps_reference, "Keep its references");
  command.flag("--allow-light", options.allows_light, "Take the darks even if there seems to be light");
  add_threshold(command, options.threshold_sigmas,
                "Set each threshold to so many times the noise (default: 3, for a Shack-Hartmann without one)");
}

void add_inversion_arguments(Arguments command, AllOptions& options) {
  reconstruction::Settings& settings = options.inversion;
  command
      .text("--optics", options.optics, "With mirrors at several altitudes, do tomography; else take the grids from it")
      .shown_as("FILE");
  command.number<std::size_t>("--keep", settings.keep, 1, 1'000'000, "a whole number from 1 to 1000000",
                              "So many modes");
  command.number<double>("--condition", settings.condition, 1, reconstruction::most_condition, "a number from 1 to 1e5",
                         "The ratio of the strongest mode to the weakest");
  command.number<double>("--tikhonov", settings.tikhonov, 1 / reconstruction::most_condition, 1,
                         "a number from 1e-5 to 1", "The damping, as a share of the largest singular value");
  command.flag("--kl", options.is_karhunen_loeve, "Karhunen-Loève modes; needs --grid or --optics");
  command.text("--gains", options.gains, "A gain for each mode").shown_as("FILE");
  command.number<double>("--slave", settings.slaved_below, 0.001, 1, "a share from 0.001 to 1",
                         "Slave actuators that are seen less than this");
  command.text("--grid", options.grids, "A mirror's mask or index map; once for each").shown_as("FILE").one_at_a_time();
}

}  // namespace

void declare_all(Arguments& calibrate) {
  calibrate.command("all", "Run all steps, and check the result before the controller gets it", calibrate_all,
                    [](Arguments& command, AllOptions& options) {
                      command.text("config", options.config, "The configuration that the controller runs").required();
                      command.text("--out", options.out, "The folder for the results, and a config.json that uses them")
                          .shown_as("DIR")
                          .required();
                      add_reach(command, options.reach);
                      add_light_arguments(command.group("Light", "Darks and references"), options);
                      Arguments pokes = command.group("Interaction", "As for calibrate interaction");
                      add_pokes(pokes, options.pokes);
                      add_inversion_arguments(command.group("Reconstructor", "As for calibrate reconstructor"),
                                              options);
                    });
}

}  // namespace tau0::cli
