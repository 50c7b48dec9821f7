// tau0 replay: what a recording holds, and whether its commands follow from its pixels.
#include "rtc/tools/offline/replay.hpp"

#include "rtc/cli/commands.hpp"

namespace tau0::cli {
namespace {

struct ReplayOptions {
  std::string folder;
  bool verifies = false;
  bool is_partial = false;
  unsigned threads = 0;
  std::optional<std::string> plugins;
};

int replay(const ReplayOptions& options) {
  if (options.verifies) {
    print(offline::verify_recording(options.folder, options.threads, options.is_partial, options.plugins));
  } else {
    offline::print_recording(options.folder);
  }
  return done;
}

}  // namespace

void declare_replay(Arguments& program) {
  program.command(
      "replay", "Sum up a recording, or confirm its commands", replay, [](Arguments& command, ReplayOptions& options) {
        command.text("dir", options.folder, "The recording").required();
        const Argument verify =
            command.flag("--verify", options.verifies, "Run its pixels again, and compare each command bit for bit");
        command.flag("--partial", options.is_partial, "Accept that some frames cannot be checked").needs(verify);
        command.file("--plugins", options.plugins, "The configuration that names its plug-ins' libraries")
            .needs(verify);
        add_threads(command, options.threads);
      });
}

}  // namespace tau0::cli
