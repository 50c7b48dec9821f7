// tau0 init: a preset on disk, as a start for one's own system.
#include "rtc/cli/commands.hpp"
#include "rtc/tools/simulation/preset_folder.hpp"

namespace tau0::cli {

void declare_init(Arguments& program) {
  program.command("init", "Write a preset's configuration and calibration files, to start from",
                  simulation::write_preset_folder, [](Arguments& command, simulation::InitOptions& options) {
                    command.text("preset", options.preset, preset_help()).suggests(preset_names()).required();
                    command.text("dir", options.folder, "The folder to write into").required();
                    command.choice("--transport", options.transport, {"shm", "udp"}, "For frames and commands");
                    command.flag("--optics", options.has_optics,
                                 "Write a bench with simulated optics, and no calibration");
                  });
}

}  // namespace tau0::cli
