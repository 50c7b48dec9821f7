// tau0 export: a recording in a format that others read.
#include <fmt/core.h>

#include <csignal>

#include "rtc/base/console.hpp"
#include "rtc/base/stop_signal.hpp"
#include "rtc/cli/commands.hpp"
#include "rtc/cli/shared_arguments.hpp"
#include "rtc/formats/aot/exporter.hpp"

namespace tau0::cli {

int export_recording(const ExportOptions& options) {
  catch_stop_signals();
  // A limit on the size of files is then an error like a full disk, and leaves nothing behind.
  static_cast<void>(std::signal(SIGXFSZ, SIG_IGN));
  const auto [survey, notes] = aot::write_export({.folder = options.folder,
                                                  .output = options.aot,
                                                  .range = {options.first_frame, options.frames},
                                                  .ao_mode = options.ao_mode,
                                                  .sensor_types = options.sensor_types});
  for (const std::string& note : notes) tell("note: " + note);
  print(fmt::format("wrote {}: frames {} to {}: {} sent, {} held, {} dropped; {} with pixels\n", options.aot,
                    survey.epochs[0].start.frame, survey.last.frame, survey.frames - survey.held, survey.held,
                    survey.dropped, survey.pictures));
  return done;
}

void declare_export(Arguments& program) {
  program.command(
      "export", "Write a recording in the Adaptive Optics Telemetry (AOT) format", export_recording,
      [](Arguments& command, ExportOptions& options) {
        command.text("dir", options.folder, "The recording, or a fault's dump").required();
        command.text("--aot", options.aot, "The FITS file to write").shown_as("FILE").required();
        command.number<std::uint32_t>("--first-frame", options.first_frame, 0, UINT32_MAX,
                                      "a whole number from 0 to 4294967295", "Begin with the frame of this number");
        add_frames(command, options.frames, "End after this many frames (default: all)");
        command.text("--ao-mode", options.ao_mode, "The kind of system (default: by its sensors and mirrors)")
            .one_of({"SCAO", "SLAO", "GLAO", "MOAO", "LTAO", "MCAO"});
        command
            .text("--sensor-type", options.sensor_types,
                  "What a pixels or slopes sensor is: pyramid or shack-hartmann; once for each")
            .shown_as("NAME=TYPE")
            .one_at_a_time();
      });
}

}  // namespace tau0::cli
