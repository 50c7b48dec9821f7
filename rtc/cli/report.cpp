// tau0 report: a run's page again, several runs on one, or each frame's timings.
#include "rtc/cli/commands.hpp"
#include "rtc/tools/offline/stored_runs.hpp"

namespace tau0::cli {

void declare_report(Arguments& program) {
  program.command("report", "Make a run's report page again, compare runs, or export their timings",
                  offline::report_runs, [](Arguments& command, offline::ReportOptions& options) {
                    command.text("dir", options.folders, "The --out folder of each run").required();
                    command
                        .text("--out", options.out,
                              "A folder or an .html file (default: DIR/report.html; for several, comparison.html)")
                        .shown_as("PATH");
                    command.file("--csv", options.csv, "Write each frame's timings into this file");
                    command.flag("--check", options.check, "Exit with status 3 if any run missed its budget");
                  });
}

}  // namespace tau0::cli
