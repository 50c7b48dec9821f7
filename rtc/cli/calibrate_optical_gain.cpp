// tau0 calibrate optical-gain: each mode's optical gain, measured in closed loop and compensated.

#include "rtc/base/stop_signal.hpp"
#include "rtc/cli/commands.hpp"
#include "rtc/tools/optical_gain/optical_gain.hpp"

namespace tau0::cli {
namespace {

int calibrate_optical_gain(const optical_gain::Options& options) {
  catch_stop_signals();
  optical_gain::calibrate(options);
  return done;
}

}  // namespace

void declare_calibrate_optical_gain(Arguments& calibrate) {
  calibrate.command(
      "optical-gain", "Measure each mode's optical gain with small dithers, in a closed modal loop",
      calibrate_optical_gain, [](Arguments& command, optical_gain::Options& options) {
        command.file("--out", options.out, "The FITS file to write: a gain for each mode");
        add_controller(command, options.at, options.token_file);
        command.number<std::size_t>("--frames", options.dither.frames, optical_gain::period_frames, 10'000'000,
                                    fmt::format("The frames of one measurement (default: {})", options.dither.frames));
        command.number<double>("--amplitude", options.dither.amplitude, 1e-30, 1e30,
                               "a number above 0, in the modes' unit",
                               "The peak of each mode's dither (default: as its noise needs)");
        const Argument apply =
            command.flag("--apply", options.applies, "Set them in the controller, and repeat until they have settled");
        command.flag("--continuous", options.is_continuous, "With --apply: follow the seeing, until Ctrl-C")
            .needs(apply);
        command
            .number<double>("--ceiling", options.ceiling, 0.02, 16,
                            "With --apply: keep the loop stable up to this optical gain (default: 1)")
            .needs(apply);
      });
}

}  // namespace tau0::cli
