// tau0 replay: what a recording holds, and whether its commands follow from its pixels.
#include <fmt/core.h>

#include "rtc/base/console.hpp"
#include "rtc/base/error.hpp"
#include "rtc/cli/engines.hpp"
#include "rtc/cli/shared_arguments.hpp"
#include "rtc/formats/recording/frame_reader.hpp"
#include "rtc/formats/recording/verifier.hpp"
#include "rtc/realtime/monitoring/journal.hpp"
#include "rtc/realtime/monitoring/tally.hpp"

namespace tau0::cli {
namespace {

std::string frame_rows(const std::string& folder, const System& system) {
  recording::FrameReader reader(folder, system, recording::FrameReader::Parts::heads);
  std::optional<EntryHead> first;
  EntryHead last;
  std::uint64_t rows = 0;
  std::uint64_t pictures = 0;
  FrameCounts frames;
  for (const auto* frame = reader.next(); frame != nullptr; frame = reader.next(), ++rows) {
    last = frame->head;
    if (!first) first = last;
    frames.outcomes.at(static_cast<std::size_t>(last.outcome)) += last.count;
    pictures += frame->has_pixels ? 1 : 0;
  }
  if (!first) return "frames    none\n";
  return fmt::format(
      "frames    {} to {}: {} sent, {} held, {} dropped; {} with pixels; {} rows missing\ntime      {} to {}\n",
      first->frame, last.frame + last.count - 1, frames.sent(), frames.held(), frames.dropped(), pictures,
      last.serial - first->serial + 1 - rows, utc_text(first->utc_ns), utc_text(last.utc_ns));
}

void summarise(const std::string& folder, const recording::Description& description) {
  const System& system = description.system;
  print(fmt::format("system    {}{}{} slopes × {} actuators, {}, {:g} Hz\nengine    {} ({})\n", description.label,
                    description.label.empty() ? "" : ": ", system.slope_count(), system.actuator_count(),
                    name_of(system.precision), system.rate_hz, description.engine.name, description.engine.detail));
  if (!description.fault.empty()) print("fault     " + description.fault + "\n");
  print(frame_rows(folder, system));
  FitsTable events(std::filesystem::path(folder) / recording::events_name);
  for (std::size_t row = 0; row < events.rows(); ++row)
    print(fmt::format("{}  {:<8} {}\n", events.text("UTC", row), events.text("KIND", row), events.text("TEXT", row)));
}

/// Another instruction set or CUDA mode would round differently.
EngineOptions as_recorded(EngineOptions options, const EngineInfo& recorded) {
  options.engine = recorded.name;
  (recorded.name == "cpu" ? options.instruction_set : options.cuda_mode) = recorded.variant;
  return options;
}

}  // namespace

int replay(const ReplayOptions& options) {
  const recording::Description description = recording::read_description(options.folder);
  if (!options.verifies) {
    summarise(options.folder, description);
    return done;
  }
  if (description.pixels_every == 0) {
    throw InputError(options.folder + " has no pixels, so it cannot be run again",
                     "record with --record-pixels 1; for a fault's dump, telemetry.pixels_every does too");
  }
  const recording::Verification result = recording::verify(options.folder, description, [&](const System& system) {
    auto engine = with_context("a replay needs the engine that made the recording", [&] {
      return make_engine(system, as_recorded(options.engine, description.engine)).engine;
    });
    if (const EngineInfo info = engine->info(); info.name != "cpu" && info.detail != description.engine.detail)
      tell(fmt::format("warning: it was recorded on {}, and {} may round differently", description.engine.detail,
                       info.detail));
    return engine;
  });
  if (!result.difference.empty())
    throw Error(result.difference, fmt::format("{} commands before it were confirmed", result.commands));
  const std::string confirmed =
      fmt::format("{} commands confirmed bit for bit, and {} held frames", result.commands, result.held);
  if (result.commands + result.held == 0 && result.unchecked == 0)
    throw InputError(options.folder + " has no frame to check");
  if (result.unchecked == 0) {
    print(confirmed + "\n");
    return done;
  }
  const std::string rest =
      fmt::format("{} frames could not be checked, first {}", result.unchecked, result.first_unchecked);
  if (result.commands == 0) throw InputError(rest);
  if (!options.is_partial) throw InputError(rest, confirmed + "; --partial accepts that");
  print(confirmed + "\n" + rest + "\n");
  return done;
}

void declare_replay(Arguments& program, GpuOpener open_gpu) {
  program.command(
      "replay", "Sum up a recording, or confirm its commands", replay, [&](Arguments& command, ReplayOptions& options) {
        options.engine.open_gpu = open_gpu;
        command.text("dir", options.folder, "The recording").required();
        const Argument verify =
            command.flag("--verify", options.verifies, "Run its pixels again, and compare each command bit for bit");
        command.flag("--partial", options.is_partial, "Accept that some frames cannot be checked").needs(verify);
        add_threads(command, options.engine);
      });
}

}  // namespace tau0::cli
