// tau0 init: a configuration on disk, of a preset or of one's own hardware.
#include <cfloat>

#include "rtc/cli/commands.hpp"
#include "rtc/tools/calibration/first_config.hpp"
#include "rtc/tools/simulation/preset_folder.hpp"

namespace tau0::cli {
namespace {

constexpr const char* custom = "custom";

struct InitArguments : simulation::InitOptions {
  calibration::Hardware hardware;
};

int init(const InitArguments& options) {
  if (options.preset != custom) {
    if (options.hardware != calibration::Hardware{})
      throw InputError("a preset has its own camera and mirror", "for yours, use tau0 init custom");
    return simulation::write_preset_folder(options);
  }
  if (options.has_optics || options.transport != InitArguments{}.transport)
    throw InputError("--optics and --transport are for a preset");
  print(
      fmt::format("wrote {0}\nto calibrate it, run these side by side:\n  tau0 run {0} --control {1}\n"
                  "  tau0 calibrate all --geometry shack-hartmann --out {2}\n",
                  write_first_config(options.hardware, options.folder).string(), control::usual_address(),
                  (std::filesystem::path(options.folder) / "calibration").string()));
  return done;
}

void add_hardware(Arguments command, calibration::Hardware& hardware) {
  const auto command_value = [&](const char* name, std::optional<double>& target, const char* help) {
    return command.number<double>(name, target, -FLT_MAX, FLT_MAX, "a number, in the mirror's unit", help);
  };
  command.number<double>("--rate", hardware.rate_hz, 0.001, 1e7, "The camera's frames in a second");
  command.text("--source", hardware.source, "Where frames come from, such as udp://0.0.0.0:5000").shown_as("ADDRESS");
  command.number<std::uint32_t>("--width", hardware.width, 1, UINT16_MAX, "A frame's columns");
  command.number<std::uint32_t>("--height", hardware.height, 1, UINT16_MAX, "A frame's rows");
  command.text("--pixel-type", hardware.pixel_type, "What the camera sends (default: u16)")
      .one_of({pixel_type_names.begin(), pixel_type_names.end()});
  command.text("--sink", hardware.sink, "Where commands go").shown_as("ADDRESS");
  command.number<std::uint32_t>("--actuators", hardware.actuators, 1, 100'000'000, "How many the mirror has");
  const Argument limit = command_value("--limit", hardware.limit, "Commands stay within ± this");
  const Argument low = command_value("--low", hardware.low, "In place of --limit: the lowest command").excludes(limit);
  command_value("--high", hardware.high, "And the highest").needs(low);
  command_value("--max-step", hardware.max_step, "The most that an actuator may move from one command to the next");
  command.file("--offset", hardware.offset, "The mirror's flat: an array, or one number (default: 0)");
  command.file("--grid", hardware.grid, "A mask or index map of its actuators");
  command.flag("--lock-step", hardware.is_lock_step, "The bench is simulated, so its frames are the only clock");
}

}  // namespace

void declare_init(Arguments& program) {
  program.command("init", "Write a configuration to start from: a preset's, or one for your camera and mirror", init,
                  [](Arguments& command, InitArguments& options) {
                    std::vector<std::string> names = preset_names();
                    names.emplace_back(custom);
                    command.text("preset", options.preset, preset_help() + "; or custom").suggests(names).required();
                    command.text("dir", options.folder, "The folder to write into").required();
                    command.choice("--transport", options.transport, {"shm", "udp"}, "For frames and commands");
                    command.flag("--optics", options.has_optics,
                                 "Write a bench with simulated optics, and no calibration");
                    add_hardware(command.group("Custom", "Your camera and mirror"), options.hardware);
                  });
}

}  // namespace tau0::cli
