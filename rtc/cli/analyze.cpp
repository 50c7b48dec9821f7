// tau0 analyze: estimates the turbulence, the WFS gains and the PSF from a loop's telemetry.
#include "rtc/tools/analysis/analyze.hpp"

#include "rtc/base/stop_signal.hpp"
#include "rtc/cli/commands.hpp"

namespace tau0::cli {
namespace {

struct AnalyzeOptions {
  analysis::TelemetryOptions input;
  std::string out;
};

int analyze(const AnalyzeOptions& options) {
  catch_stop_signals();
  analysis::TelemetryOptions input = options.input;
  take_address_variable(input);
  print(analysis::analyze(input, options.out) + "wrote analysis.json and analysis.html in " + options.out + "\n");
  return done;
}

}  // namespace

void declare_analyze(Arguments& program) {
  program.command("analyze", "Find the seeing, wind, vibrations, sensor gains and Strehl ratio in a loop's telemetry",
                  analyze, [](Arguments& command, AnalyzeOptions& options) {
                    add_telemetry_input(command, options.input,
                                        "End after this many frames (default: all of a recording, or 10000)");
                    command.folder("--out", options.out, "The folder for analysis.json and analysis.html").required();
                  });
}

}  // namespace tau0::cli
