// tau0 analyze: estimates the turbulence, the WFS gains and the PSF from a loop's telemetry.
#include "rtc/cli/analyze.hpp"

#include "rtc/base/console.hpp"
#include "rtc/base/stop_signal.hpp"
#include "rtc/cli/shared_arguments.hpp"
#include "rtc/tools/analysis/analyze.hpp"

namespace tau0::cli {
namespace {

struct AnalyzeOptions {
  analysis::TelemetryOptions input;
  std::string out;
};

int analyze(const AnalyzeOptions& options) {
  catch_stop_signals();
  print(analysis::analyze(options.input, options.out) + "wrote analysis.json and analysis.html in " + options.out +
        "\n");
  return done;
}

}  // namespace

void add_telemetry_input(Arguments& command, analysis::TelemetryOptions& options, const std::string& frames_help) {
  command.text("dir", options.folder, "A recording");
  command.text("--at", options.at, "A running controller, in place of a recording").shown_as("ADDRESS:PORT");
  add_token(command, options.token_file);
  command.number<std::uint32_t>("--first-frame", options.first_frame, 0, UINT32_MAX,
                                "Begin with the frame of this number");
  add_frames(command, options.frames, frames_help);
  command.text("--optics", options.optics, "The telescope, stars and mirrors (default: the recording's optics.json)")
      .shown_as("FILE");
  command.number("--diameter", options.diameter_m, 0.001, 200.0, "metres, from 0.001 to 200",
                 "The telescope's, in metres, in place of --optics");
  command.number("--obstruction", options.obstruction, 0.0, 0.9, "a share from 0 to 0.9",
                 "With --diameter: the central one's share of it (default: 0)");
  command.number("--pixel-arcsec", options.pixel_arcsec, 1e-4, 1e4, "arcseconds, from 0.0001 to 10000",
                 "With --diameter: a Shack-Hartmann's pixel on the sky");
  command
      .text("--interaction", options.interaction,
            "The interaction matrix, slopes × actuators (default: the recording's, or the reconstructor's inverse)")
      .shown_as("FILE");
  command.number("--delay", options.delay_frames, 1.0, 100.0, "frames, from 1 to 100",
                 "The loop's, in frames (default: the pseudo open loop's, the optics', or 2)");
}

void declare_analyze(Arguments& program) {
  program.command(
      "analyze", "Find the seeing, wind, vibrations, sensor gains and Strehl ratio in a loop's telemetry", analyze,
      [](Arguments& command, AnalyzeOptions& options) {
        add_telemetry_input(command, options.input,
                            "End after this many frames (default: all of a recording, or 10000)");
        command.text("--out", options.out, "The folder for analysis.json and analysis.html").shown_as("DIR").required();
      });
}

}  // namespace tau0::cli
