// tau0 process: the closed loop on frames from files.
#include "rtc/tools/offline/process.hpp"

#include "rtc/cli/commands.hpp"

namespace tau0::cli {

void declare_process(Arguments& program) {
  program.command(
      "process", "Run the closed loop on recorded frames", offline::process_frames,
      [](Arguments& command, offline::ProcessOptions& options) {
        command.text("config", options.config, "The configuration file").required();
        command.text("frames", options.frames, "A file of frames for each sensor").required();
        command.folder("--out", options.out, "Write slopes.fits and commands.fits into this folder").required();
        add_engine(command, options.engine);
      });
}

}  // namespace tau0::cli
