// tau0 sim: the cameras, network and mirrors, as a process of their own.
#include "rtc/cli/commands.hpp"
#include "rtc/tools/simulation/simulation.hpp"

namespace tau0::cli {

void declare_sim(Arguments& program) {
  program.command(
      "sim", "Play the cameras, network and mirrors of a configuration", simulation::run_simulator,
      [](Arguments& command, simulation::SimOptions& options) {
        command.text("config", options.config, "The configuration file").required();
        command.file("--replay", options.replay,
                     "Send these frames: an array file, or a pcap or pcapng capture, for each sensor");
        add_frames(command, options.frames, "End after this many frames (default: a replay's own, else until Ctrl-C)");
        command.flag("--own-core", options.has_own_core, "").hidden();
        add_readout(command, options.readout_us);
        command.flag("--lock-step", options.is_lock_step, "Wait for each frame's command before the next frame");
        command.folder("--out", options.out,
                       "Write the commands that came, and with --optics the star's images, into this folder");
        const Argument optics = command.file("--optics", options.optics, "Simulate these optics, in lock-step");
        command
            .file("--light-switch", options.light_switch, "A file that holds off, lamp or sky, read before each frame")
            .needs(optics);
        command
            .number<std::uint64_t>("--settle-frames", options.settle_frames, 0, INT64_MAX, "a whole number from 0",
                                   "Frames of sky before the science camera opens (default: 100)")
            .needs(optics);
        command
            .number<std::uint64_t>("--exposure-frames", options.exposure_frames, 1, INT64_MAX, "a whole number from 1",
                                   "End once the science camera has had this many frames of sky")
            .needs(optics);
        add_network(command, options.network);
      });
}

}  // namespace tau0::cli
