// tau0 optimize: a gain for each mode and notches for the vibrations, or a predictor; proposed or applied.

#include "rtc/tools/tuning/optimize.hpp"

#include "rtc/base/stop_signal.hpp"
#include "rtc/cli/commands.hpp"
#include "rtc/tools/prediction/predict.hpp"

namespace tau0::cli {
namespace {

struct OptimizeArguments : tuning::OptimizeOptions {
  prediction::LearningOptions learning;
};

int optimize(const OptimizeArguments& given) {
  OptimizeArguments options = given;
  take_address_variable(options.input);
  catch_stop_signals();
  const bool predicts = options.learning.fits_predictor || options.learning.lqg_orders;
  const bool succeeded = predicts ? prediction::predict(options, options.learning) : tuning::optimize(options);
  return succeeded ? done : failed;
}

}  // namespace

void declare_optimize(Arguments& program) {
  program.command(
      "optimize",
      "Propose or apply a gain for each mode and notches for vibrations, or a predictor, from a loop's telemetry",
      optimize, [](Arguments& command, OptimizeArguments& options) {
        add_telemetry_input(command, options.input,
                            "The frames for a proposal (default: all of a recording, or 6000; 10000 for a predictor)");
        command.folder("--out", options.out, "The folder for optimize.json and the arrays that it names");
        const Argument margin =
            command.number("--margin", options.tuning.margin, 0.1, 0.9,
                           "The least modulus margin: no frequency is amplified by more than its inverse (default: "
                           "0.5, or down to 0.25 if the best integrator has less)");
        const Argument notches =
            command.number<std::size_t>("--notches", options.tuning.notches, 0, tuning::most_notches,
                                        "The most notches; 0 leaves the filter as it is (default: 2)");
        command
            .flag("--predictor", options.learning.fits_predictor,
                  "Learn a linear predictor, with LQG on the low orders that vibrate")
            .excludes(margin)
            .excludes(notches);
        command
            .number<std::size_t>("--lqg", options.learning.lqg_orders, 0, prediction::most_low_orders,
                                 "Design LQG for so many low orders: 2 for tip and tilt")
            .excludes(margin)
            .excludes(notches);
        const Argument apply =
            command.flag("--apply", options.applies, "Try it on the controller, and go back if the residual grows");
        command.flag("--continuous", options.is_continuous, "With --apply: do so again and again, to follow the seeing")
            .needs(apply);
      });
}

}  // namespace tau0::cli
