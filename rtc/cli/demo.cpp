// tau0 demo: a preset's controller and simulator together.
#include "rtc/tools/simulation/demo.hpp"

#include "rtc/cli/commands.hpp"
#include "sim/presets.hpp"

namespace tau0::cli {
namespace {

int demo(const simulation::DemoOptions& given) {
  simulation::DemoOptions options = given;
  options.has_optics = options.has_optics || sim::find_preset(options.preset).has_lasers();
  return simulation::run_demo(options);
}

}  // namespace

void declare_demo(Arguments& program) {
  program.command(
      "demo", "Run a preset's simulator and controller together, ending in a report", demo,
      [](Arguments& command, simulation::DemoOptions& options) {
        command.text("preset", options.preset, preset_help() + " (default: vlt-sh)").suggests(preset_names());
        command.flag("--optics", options.has_optics,
                     "Calibrate on simulated optics, and report the Strehl ratio in place of latency");
        add_loop(command, options.loop, "five seconds' worth, or two with --optics; with --control, until Ctrl-C");
        command.choice("--transport", options.transport, {"shm", "udp"}, "For frames and commands");
        command.choice("--precision", options.precision, {precision_names.begin(), precision_names.end()},
                       "Of the matrix");
        Arguments simulator = command.copied_into(options.simulator_arguments);
        add_readout(simulator, options.readout_us);
        add_network(simulator, options.network);
      });
}

}  // namespace tau0::cli
