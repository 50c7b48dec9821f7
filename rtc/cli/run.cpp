// tau0 run: the loop-control process.
#include "rtc/cli/controller.hpp"
#include "rtc/cli/launched.hpp"
#include "rtc/cli/shared_arguments.hpp"

namespace tau0::cli {

int run(const RunOptions& options) {
  cluster::Ranks* ranks = join_ranks("run");
  Config config = load_shared_config(options.config, ranks);
  config.parameters.mode = options.closed ? LoopMode::closed : LoopMode::open;
  const Keeping keeping = options.loop.is_followed() ? Keeping::in_memory : Keeping::in_file;
  const auto load = [&](const Config& loaded, const Columns& columns) { return load_matrix(loaded, keeping, columns); };
  if (is_member(ranks)) return serve_cameras(*ranks, std::move(config), options.loop.engine, load);
  Controller controller(std::move(config), options.loop, load, ranks);
  return controller.conclude(controller.run());
}

void declare_run(Arguments& program, GpuOpener open_gpu) {
  program.command("run", "Run the controller", run, [&](Arguments& command, RunOptions& options) {
    command.text("config", options.config, "The configuration file").required();
    command.flag("--closed", options.closed, "Start with the loop closed");
    add_loop(command, options.loop, open_gpu, "until Ctrl-C");
  });
}

}  // namespace tau0::cli
