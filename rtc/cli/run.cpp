// tau0 run: the loop-control process.
#include "rtc/cli/commands.hpp"

namespace tau0::cli {

void declare_run(Arguments& program) {
  program.command("run", "Run the controller", run_controller, [](Arguments& command, RunOptions& options) {
    command.text("config", options.config, "The configuration file").required();
    command.flag("--closed", options.closed, "Start with the loop closed");
    add_loop(command, options.loop, "until Ctrl-C");
  });
}

}  // namespace tau0::cli
