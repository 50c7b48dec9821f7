// tau0 calibrate, and those of its steps that work through a running controller.
#include <poll.h>
#include <unistd.h>

#include "rtc/base/child_process.hpp"
#include "rtc/base/stop_signal.hpp"
#include "rtc/cli/commands.hpp"
#include "rtc/cli/progress_display.hpp"
#include "rtc/tools/calibration/full_calibration.hpp"
#include "rtc/tools/calibration/steps.hpp"

namespace tau0::cli {
namespace {

using calibration::FullOptions;
using calibration::StepOptions;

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

int calibrate_all(const FullOptions& options) {
  ProgressDisplay display;
  calibration::LightSwitch light{[&](const std::string& option, const std::string& command) {
    display.clear();
    run_user_command(option, command);
  }};
  if (isatty(STDIN_FILENO) != 0) {
    light.ask_user = [&](const std::string& request) {
      display.clear();
      ask_user(request);
    };
  }
  bool is_live = false;
  display.run(std::filesystem::path(options.out) / "calibration",
              [&] { is_live = run_full_calibration(options, light, display); });
  print(fmt::format("{}the loop is safe to close\n", is_live ? "" : "after that restart, "));
  return done;
}

template <auto Run>
int calibrate_step(const StepOptions& options) {
  ProgressDisplay display;
  display.run(options.out.value_or(""), [&] { Run(options, display); });
  return done;
}

int calibrate_check(const StepOptions& options) {
  calibrate_step<calibration::run_check_step>(options);
  print(fmt::format("{}the loop is safe to close\n", options.matrix && !options.applies ? "with this matrix, " : ""));
  return done;
}

void add_amplitude(Arguments& command, std::optional<double>& amplitude) {
  command.number<double>("--amplitude", amplitude, 1e-30, 1e30, "a number above 0, in the mirrors' unit",
                         "The most that an actuator moves from its base (default: found by probing)");
}

void add_pokes(Arguments& command, calibration::PokeOptions& options) {
  command.choice("--method", options.method, {calibration::method_names.begin(), calibration::method_names.end()},
                 "Move all actuators or modes at once, or one at a time");
  command.file("--modes", options.modes, "Measure these modes, actuators × modes, and not single actuators");
  add_amplitude(command, options.amplitude);
  command.number<std::size_t>("--frames", options.frames, 1, 10'000,
                              "Frames for each push and each pull (default: as the noise needs)");
}

void add_threshold(Arguments& command, std::optional<double>& sigmas, const std::string& help) {
  command.number<double>("--threshold-sigmas", sigmas, 0, 100, help);
}

void add_step(Arguments& command, StepOptions& options, const std::string& out_help) {
  command.file("--out", options.out, out_help);
  add_connection(command, options.connection);
}

void add_averaging(Arguments& command, StepOptions& options, std::size_t least) {
  command.text("--sensor", options.sensor, "Only this one; else several sensors get FILE-NAME.fits each")
      .shown_as("NAME");
  command.number<std::size_t>("--frames", options.frames, least, 10'000'000,
                              fmt::format("a whole number from {} on", least),
                              fmt::format("How many to take (default: {})", options.frames));
}

void add_light_arguments(Arguments command, FullOptions& options) {
  command.text("--light-off", options.light_off, "A shell command that darkens the sensors; else you are asked to")
      .shown_as("COMMAND");
  command.text("--lamp-on", options.lamp_on, "One that lights them with the calibration source").shown_as("COMMAND");
  command.flag("--keep-dark", options.keeps_dark, "Keep the controller's darks, thresholds and flux limits");
  command.flag("--keep-reference", options.keeps_reference, "Keep its references, and a matched filter's spots");
  command.flag("--allow-light", options.allows_light, "Take the darks even if there seems to be light");
  add_threshold(command, options.threshold_sigmas,
                "Set each threshold to so many times the noise (default: 3, for a Shack-Hartmann without one; 0 for a "
                "matched filter)");
}

void add_full_inversion_arguments(Arguments command, FullOptions& options) {
  reconstruction::Settings& settings = options.inversion;
  command.file("--optics", options.optics,
               "With lasers, or mirrors at several altitudes, do tomography; else take the grids from it");
  add_low_orders(command, options.low_orders);
  command.text("--basis", options.basis, "Measure in these modes, and write a modal configuration with blocks")
      .shown_as("kl|zernike|FILE")
      .suggests({"kl", "zernike"});
  command.number<std::size_t>("--keep", settings.keep, 1, 1'000'000,
                              "So many modes (default: all that the sensors see)");
  command.number<double>("--condition", settings.condition, 1, reconstruction::most_condition, "a number from 1 to 1e5",
                         "The ratio of the strongest mode to the weakest");
  command.number<double>("--tikhonov", settings.tikhonov, 1 / reconstruction::most_condition, 1,
                         "a number from 1e-5 to 1", "The damping, as a share of the largest singular value");
  command.flag("--kl", options.is_karhunen_loeve, "A zonal matrix on Karhunen-Loève modes; needs --grid or --optics");
  command.file("--gains", options.gains, "A gain for each mode");
  command.number<double>("--slave", settings.slaved_below, 0.001, 1, "a share from 0.001 to 1",
                         "Slave actuators that are seen less than this");
  command.file("--grid", options.grids, "A mirror's mask or index map; once for each").one_at_a_time();
  command.flag("--no-denoise", settings.skips_denoising, "Keep the noise far from each actuator's influence");
}

void declare_all(Arguments& calibrate) {
  calibrate.command(
      "all", "Run all steps, and check the result before the controller gets it", calibrate_all,
      [](Arguments& command, FullOptions& options) {
        const Argument config = command.text("config", options.config,
                                             "The configuration that the controller runs (default: it gives its own)");
        command
            .text("--geometry", options.geometry,
                  "First find the subapertures of this type of sensor, and give them to the controller")
            .one_of({"shack-hartmann", "pyramid", "pixels"})
            .excludes(config);
        command.folder("--out", options.out, "The folder for the results, and a config.json that uses them").required();
        add_connection(command, options.connection);
        add_light_arguments(command.group("Light", "Darks and references"), options);
        Arguments pokes = command.group("Interaction", "As for calibrate interaction");
        add_pokes(pokes, options.pokes);
        add_full_inversion_arguments(command.group("Reconstructor", "As for calibrate reconstructor"), options);
      });
}

void declare_measurements(Arguments& calibrate) {
  calibrate.command("frame", "Take a cube of raw frames, to find the geometry in",
                    calibrate_step<calibration::run_frame_step>, [](Arguments& command, StepOptions& options) {
                      command.file("--out", options.out, "The FITS file to write").required();
                      add_connection(command, options.connection);
                      options.frames = calibration::default_raw_frames;
                      add_averaging(command, options, 1);
                    });
  calibrate.command("dark", "Measure darks and the noise, with the light off",
                    calibrate_step<calibration::run_dark_step>, [](Arguments& command, StepOptions& options) {
                      add_step(command, options, "The FITS file to write");
                      command.flag("--apply", options.applies, "Set the darks and the flux limits in the controller");
                      add_averaging(command, options, 8);
                      add_threshold(command, options.threshold_sigmas,
                                    "With --apply, also set the threshold to so many times the noise");
                      command.flag("--allow-light", options.allows_light, "Go on even if there seems to be light");
                    });
  calibrate.command("spot", "Measure each subaperture's mean image, for a centroider that needs it",
                    calibrate_step<calibration::run_spot_step>, [](Arguments& command, StepOptions& options) {
                      add_step(command, options, "The FITS file to write");
                      command.flag("--apply", options.applies, "Set the spots in the controller");
                      add_averaging(command, options, 2);
                    });
  calibrate.command("reference", "Measure the slopes of the calibration source, with the mirrors at rest",
                    calibrate_step<calibration::run_reference_step>, [](Arguments& command, StepOptions& options) {
                      add_step(command, options, "The FITS file to write");
                      command.flag("--apply", options.applies, "Set the references in the controller");
                      add_averaging(command, options, 1);
                    });
  calibrate.command("delay", "Measure the loop's delay in frames", calibrate_step<calibration::run_delay_step>,
                    [](Arguments& command, StepOptions& options) {
                      add_step(command, options, "The JSON file to write");
                      command.flag("--apply", options.applies, "Set the delay of pseudo open-loop control");
                      add_amplitude(command, options.pokes.amplitude);
                    });
  calibrate.command("interaction", "Measure the interaction matrix", calibrate_step<calibration::run_interaction_step>,
                    [](Arguments& command, StepOptions& options) {
                      add_step(command, options, "The FITS file to write: slopes × actuators, or × modes");
                      command.flag("--apply", options.applies,
                                   "Invert it, check that and set it; or give it to pseudo open-loop control");
                      add_pokes(command, options.pokes);
                    });
}

void declare_check(Arguments& calibrate) {
  calibrate.command("check", "Check a reconstructor's sign, size and registration, with the loop open", calibrate_check,
                    [](Arguments& command, StepOptions& options) {
                      add_step(command, options, "The JSON file to write");
                      const Argument matrix =
                          command.file("--matrix", options.matrix, "Check this one, and not the controller's");
                      command.flag("--transpose", options.is_transposed, "It is slopes × actuators").needs(matrix);
                      command.flag("--apply", options.applies, "Set it in the controller if it passes").needs(matrix);
                      add_amplitude(command, options.pokes.amplitude);
                    });
}

}  // namespace

void declare_calibrate(Arguments& program) {
  Arguments calibrate = program.family("calibrate", "From a camera and a mirror to a closed loop");
  declare_calibrate_geometry(calibrate);
  declare_all(calibrate);
  declare_measurements(calibrate);
  declare_calibrate_reconstructor(calibrate);
  declare_calibrate_modes(calibrate);
  declare_check(calibrate);
  declare_calibrate_optical_gain(calibrate);
}

}  // namespace tau0::cli
