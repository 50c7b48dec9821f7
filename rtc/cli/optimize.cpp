// tau0 optimize: a gain for each mode and notches for the vibrations, proposed or applied.

#include "rtc/tools/tuning/optimize.hpp"

#include "rtc/base/stop_signal.hpp"
#include "rtc/cli/commands.hpp"

namespace tau0::cli {
namespace {

int optimize(const tuning::OptimizeOptions& options) {
  catch_stop_signals();
  return tuning::optimize(options) ? done : failed;
}

}  // namespace

void declare_optimize(Arguments& program) {
  program.command(
      "optimize", "Propose or apply a gain for each mode, and notches for vibrations, from a loop's telemetry",
      optimize, [](Arguments& command, tuning::OptimizeOptions& options) {
        add_telemetry_input(command, options.input, "The frames for a proposal (default: all of a recording, or 6000)");
        command.folder("--out", options.out, "The folder for optimize.json and the tuned gains or matrix");
        command.number("--margin", options.tuning.margin, 0.1, 0.9,
                       "The least modulus margin: no frequency is amplified by more than its inverse (default: 0.5)");
        command.number<std::size_t>("--notches", options.tuning.notches, 0, tuning::most_notches,
                                    "The most notches; 0 leaves the filter as it is (default: 2)");
        const Argument apply =
            command.flag("--apply", options.applies, "Try it on the controller, and go back if the residual grows");
        command.flag("--continuous", options.is_continuous, "With --apply: do so again and again, to follow the seeing")
            .needs(apply);
      });
}

}  // namespace tau0::cli
