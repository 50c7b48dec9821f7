#include "rtc/tools/offline/replay.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "rtc/base/console.hpp"
#include "rtc/base/ranges.hpp"
#include "rtc/formats/config/config.hpp"
#include "rtc/formats/config/plugins.hpp"
#include "rtc/formats/recording/completeness.hpp"
#include "rtc/formats/recording/frame_reader.hpp"
#include "rtc/formats/recording/verifier.hpp"
#include "rtc/realtime/monitoring/journal.hpp"
#include "rtc/realtime/monitoring/tally.hpp"
#include "rtc/server/controller/engines.hpp"

namespace tau0::offline {
namespace {

using OptionalCompleteness = std::optional<recording::Completeness>;

constexpr const char* not_closed = "not closed: its controller still runs or was killed, so its end may be missing";

/// Empty if it lost nothing, or is from a release that did not tell.
std::string loss_of(const std::string& folder, const OptionalCompleteness& state) {
  return !state || state->loss_text().empty() ? "" : fmt::format("{} is not whole: {}", folder, state->loss_text());
}

std::string state_row(const OptionalCompleteness& state) {
  if (!state) return {};
  const std::string loss = state->loss_text();
  return fmt::format("state     {}; {}\n", state->is_closed ? "closed" : not_closed,
                     loss.empty() ? "no loss was counted" : loss);
}

/// The recorder's count includes the rows after the last one. If it was killed, it may not have counted a gap yet.
std::string frame_rows(const std::string& folder, const System& system, OptionalCompleteness& state) {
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
  const std::uint64_t missing = std::max(last.serial - first->serial + 1 - rows, state ? state->rows : 0);
  if (state && !state->is_closed) state->rows = missing;
  return fmt::format(
      "frames    {} to {}: {} sent, {} held, {} dropped; {} with pixels; {} rows missing\ntime      {} to {}\n",
      first->frame, last.frame + last.count - 1, frames.sent(), frames.held(), frames.dropped(), pictures, missing,
      utc_text(first->utc_ns), utc_text(last.utc_ns));
}

/// Another instruction set or CUDA mode would round differently.
std::unique_ptr<Engine> make_recorded_engine(const System& system, const EngineInfo& recorded, unsigned threads) {
  EngineOptions options{.engine = recorded.name, .threads = threads};
  (recorded.name == "cpu" ? options.instruction_set : options.cuda_mode) = recorded.variant;
  auto engine = with_context("a replay needs the engine that made the recording",
                             [&] { return make_engine(system, options).engine; });
  if (const EngineInfo info = engine->info(); info.name != "cpu" && info.detail != recorded.detail)
    tell(fmt::format("warning: it was recorded on {}, and {} may round differently", recorded.detail, info.detail));
  return engine;
}

std::string plugins_text(const System& system) {
  const auto text = [&](const Plugin& plugin) {
    return fmt::format("{}({}) {}", plugin.name, fmt::join(mapped(plugin.parameters, &PluginParameter::name), ", "),
                       plugin.sensor ? "for sensor " + system.sensors.at(*plugin.sensor).name : "as the filter");
  };
  return system.plugins.empty() ? "none" : fmt::format("{}", fmt::join(mapped(system.plugins, text), "; "));
}

void load_plugins(const std::optional<std::string>& config, System& recorded) {
  if (!config && recorded.plugins.empty()) return;
  if (!config) {
    throw InputError("it was recorded with plug-ins, and a recording names no library: " + plugins_text(recorded),
                     "give --plugins CONFIG, with the configuration that has them");
  }
  const System given = load_config(*config, Role::simulator).system;
  if (!have_same_plugins(given, recorded)) {
    throw InputError(
        fmt::format("the plug-ins of {} are not those that were recorded. It has: {}. The recording has: {}", *config,
                    plugins_text(given), plugins_text(recorded)),
        "their parameters' defaults, ranges and shapes must be the same too: see recording.json");
  }
  recorded.plugins = given.plugins;
  lift_deadlines(recorded);
}

}  // namespace

void print_recording(const std::string& folder) {
  const recording::Description description = recording::read_description(folder);
  const System& system = description.system;
  print(fmt::format("system    {}{}{} slopes × {} actuators, {}, {:g} Hz\nengine    {} ({})\n", description.label,
                    description.label.empty() ? "" : ": ", system.slope_count(), system.actuator_count(),
                    name_of(system.precision), system.rate_hz, description.engine.name, description.engine.detail));
  if (!system.plugins.empty()) print("plug-ins  " + plugins_text(system) + "\n");
  if (!description.fault.empty()) print("fault     " + description.fault + "\n");
  OptionalCompleteness state = recording::read_completeness(folder);
  print(frame_rows(folder, system, state));
  print(state_row(state));
  FitsTable events(std::filesystem::path(folder) / recording::events_name);
  for (std::size_t row = 0; row < events.rows(); ++row)
    print(fmt::format("{}  {:<8} {}\n", events.text("UTC", row), events.text("KIND", row), events.text("TEXT", row)));
  if (const std::string loss = loss_of(folder, state); !loss.empty()) throw InputError(loss);
}

std::string verify_recording(const std::string& folder, unsigned threads, bool accepts_partial,
                             const std::optional<std::string>& plugin_config) {
  recording::Description description = recording::read_description(folder);
  const OptionalCompleteness state = recording::read_completeness(folder);
  if (state && !state->is_closed) tell(fmt::format("warning: {} is {}", folder, not_closed));
  if (description.pixels_every == 0) {
    throw InputError(folder + " has no pixels, so it cannot be run again",
                     "record with --record-pixels 1, or record start --pixels 1; a dump or the last seconds need "
                     "telemetry.pixels_every");
  }
  with_context(folder, [&] { load_plugins(plugin_config, description.system); });
  const recording::Verification result = recording::verify(folder, description, [&](const System& system) {
    return make_recorded_engine(system, description.engine, threads);
  });
  if (!result.difference.empty())
    throw Error(result.difference, fmt::format("{} commands before it were confirmed", result.commands));
  std::string confirmed =
      fmt::format("{} commands confirmed bit for bit, and {} held frames", result.commands, result.held);
  if (result.leading > 0)
    confirmed += fmt::format("; it began in mid-run, so the replay starts from the first {}", result.leading);
  std::string rest = loss_of(folder, state);
  if (result.unchecked > 0) {
    rest += fmt::format("{}{} frames could not be checked, first {}", rest.empty() ? "" : "; ", result.unchecked,
                        result.first_unchecked);
  }
  if (result.commands + result.held == 0 && rest.empty()) {
    throw InputError(
        folder + " has no frame to check",
        result.leading > 0 ? "it began in mid-run, and its commands do not yet tell the loop's state" : "");
  }
  if (rest.empty()) return confirmed + "\n";
  if (result.commands == 0) throw InputError(rest);
  if (!accepts_partial) throw InputError(rest, confirmed + "; --partial accepts that");
  return confirmed + "\n" + rest + "\n";
}

}  // namespace tau0::offline
