// tau0 export: a recording in a format that others read.
#include "rtc/base/stop_signal.hpp"
#include "rtc/cli/commands.hpp"
#include "rtc/formats/aot/exporter.hpp"
#include "rtc/formats/arrays/result_files.hpp"

namespace tau0::cli {
namespace {

int export_recording(const aot::ExportRequest& request) {
  catch_stop_signals();
  ResultFiles file = with_context("--aot", [&] {
    return ResultFiles(request.output, FileKind{"an AOT file", "AOT-VERS="});
  });
  aot::ExportResult result;
  file.replace([&] { result = aot::write_export(request); });
  const auto& [scan, notes] = result;
  for (const std::string& note : notes) tell("note: " + note);
  print(fmt::format("wrote {}: frames {} to {}: {} sent, {} held, {} dropped; {} with pixels\n",
                    request.output.string(), scan.epochs[0].start.frame, scan.last.frame, scan.frames - scan.held,
                    scan.held, scan.dropped, scan.pictures));
  return done;
}

}  // namespace

void declare_export(Arguments& program) {
  program.command("export", "Write a recording in the Adaptive Optics Telemetry (AOT) format", export_recording,
                  [](Arguments& command, aot::ExportRequest& options) {
                    command.path("dir", options.folder, "The recording, or a fault's dump").required();
                    command.path("--aot", options.output, "The FITS file to write").shown_as("FILE").required();
                    command.number<std::uint32_t>("--first-frame", options.range.first_frame, 0, UINT32_MAX,
                                                  "Begin with the frame of this number");
                    add_frames(command, options.range.frames, "End after this many frames (default: all)");
                    command
                        .text("--ao-mode", options.ao_mode, "The kind of system (default: by its sensors and mirrors)")
                        .one_of({"SCAO", "SLAO", "GLAO", "MOAO", "LTAO", "MCAO"});
                    command
                        .text("--sensor-type", options.sensor_types,
                              "What a pixels or slopes sensor is: pyramid or shack-hartmann; once for each")
                        .shown_as("NAME=TYPE")
                        .one_at_a_time();
                  });
}

}  // namespace tau0::cli
