// tau0 sim: the cameras, network and mirrors, as a process of their own.
#include <fmt/core.h>

#include <algorithm>

#include "rtc/base/console.hpp"
#include "rtc/base/error.hpp"
#include "rtc/base/stop_signal.hpp"
#include "rtc/cli/commands.hpp"
#include "rtc/cli/shared_arguments.hpp"
#include "rtc/cli/sim_optics.hpp"
#include "rtc/cli/transports.hpp"
#include "rtc/formats/arrays/fits_writer.hpp"
#include "sim/replay.hpp"

namespace tau0::cli {
namespace {

constexpr const char* commands_name = "commands.fits";

/// What the cameras send: a scene, or captures.
struct Feed {
  std::unique_ptr<sim::Scene> scene;
  std::vector<sim::CapturedStream> streams;
  std::string description;
  std::uint64_t frames = 0;
};

Feed open_captures(const Config& config, const SimOptions& options) {
  const System& system = config.system;
  if (options.replay.size() != system.sensors.size() || !std::ranges::all_of(options.replay, sim::names_capture)) {
    throw InputError(fmt::format("--replay: with a capture, each of the {} sensors needs one", system.sensors.size()),
                     "several may name the same file, each with its port: FILE[PORT]");
  }
  if (!options.network.is_ideal() || options.readout_us) {
    throw InputError("--replay: a capture is played as it was recorded",
                     "leave out --readout-us and the network's options");
  }
  Feed feed{.frames = UINT64_MAX};
  for (std::size_t s = 0; s < system.sensors.size(); ++s) {
    feed.streams.push_back(
        sim::open_stream(options.replay[s], system.sensors[s], system.rate_hz, config.sources[s].udp.topic));
    feed.frames = std::min(feed.frames, feed.streams.back().frames);
  }
  if (options.frames > feed.frames) {
    throw InputError(fmt::format("--frames: found {}, but a capture is played once, and this one has {}",
                                 *options.frames, feed.frames));
  }
  feed.frames = options.frames.value_or(feed.frames);
  feed.description =
      fmt::format("a capture of {} to port {}", feed.streams[0].format == net::WireFormat::gvsp ? "GVSP" : "UDP",
                  feed.streams[0].port);
  return feed;
}

Feed open_feed(const Config& config, const SimOptions& options) {
  if (std::ranges::any_of(options.replay, sim::names_capture)) return open_captures(config, options);
  Feed feed{options.replay.empty() ? sim::make_synthetic_scene(config)
                                   : sim::make_replayed_scene(config, options.replay)};
  feed.description = feed.scene->description();
  feed.frames = options.frames.value_or(feed.scene->natural_length());
  return feed;
}

void prepare_output(const Config& config, const SimOptions& options) {
  std::vector<std::filesystem::path> inputs = config.inputs;
  for (const std::string& name : options.replay) inputs.insert(inputs.end(), {name, name.substr(0, name.rfind('['))});
  refuse_to_replace(std::filesystem::path(*options.out) / commands_name, inputs);
  prepare_folder(*options.out);
}

std::string network_text(const sim::NetworkSettings& network, const sim::Summary& summary) {
  std::string text;
  if (network.link_gbps)
    text += fmt::format("sim: a frame takes {:.1f} µs on {:g} Gb/s\n", summary.transfer_us, *network.link_gbps);
  if (network.fibre_km > 0)
    text +=
        fmt::format("sim: {:g} km of fibre add {:.1f} µs\n", network.fibre_km, network.fibre_km * sim::fibre_us_per_km);
  if (network.spoils_packets() || summary.incomplete_frames > 0) {
    text += fmt::format("sim: {} frames came whole, and {} did not\n", summary.frames - summary.incomplete_frames,
                        summary.incomplete_frames);
  }
  return text;
}

std::string round_trip_text(const char* origin, const Histogram& times) {
  if (times.count() == 0) return {};
  return fmt::format("sim: round trip from the {} pixel: min {:.1f} µs, p50 {:.1f} µs, p99 {:.1f} µs, max {:.1f} µs\n",
                     origin, times.min_us(), times.percentile_us(50), times.percentile_us(99), times.max_us());
}

void write_commands(const Config& config, const SimOptions& options, const sim::Summary& summary) {
  if (summary.commands.empty()) return;
  const auto path = std::filesystem::path(*options.out) / commands_name;
  write_fits(path, {summary.frames, config.system.actuator_count()}, "commands received, a row per frame",
             summary.commands);
  print(fmt::format("sim: wrote {}\n", path.string()));
}

void say_waiting() {
  tell("sim: waiting for the controller");
}

int simulate_optics(const Config& config, const SimOptions& options) {
  SimulatedOptics optics(config, options);
  const bool keeps_commands = options.out && options.frames;
  if (keeps_commands) with_context("--out", [&] { prepare_output(config, options); });
  const sim::Links links = open_far_ends(config, options.network.packet_bytes);
  catch_stop_signals();
  const sim::Pacing pacing{.frames = options.frames.value_or(UINT64_MAX),
                           .readout_us = options.readout_us.value_or(0),
                           .is_lock_step = true,
                           .is_physical = true,
                           .keeps_commands = keeps_commands,
                           .must_stop = is_stop_requested,
                           .on_waiting = say_waiting};
  const sim::Summary summary = sim::simulate(config.system, optics.scene(), links, pacing, options.network);
  print(fmt::format("sim: {} frames in lock-step{} ({}), {} answered\n{}", summary.frames,
                    summary.rate_hz > 0 ? fmt::format(", {:.0f} a second", summary.rate_hz) : "",
                    optics.scene().description(), summary.from_first_pixel.count(),
                    network_text(options.network, summary)));
  write_commands(config, options, summary);
  optics.conclude();
  if (summary.frames < options.frames && !is_stop_requested())
    throw Error(fmt::format("the controller went away at frame {} of {}", summary.frames, *options.frames));
  return done;
}

}  // namespace

int simulate(const SimOptions& options) {
  const Config config = load_config(options.config, Role::simulator);
  if (options.optics) return simulate_optics(config, options);
  const Feed feed = open_feed(config, options);
  if (options.out && feed.frames == UINT64_MAX) throw InputError("--out: the run needs an end", "give --frames");
  if (options.out) with_context("--out", [&] { prepare_output(config, options); });

  // A controller's engine takes the last cores.
  const Placement placement;
  placement.bind_to_first_cpu();
  const sim::Links links = open_far_ends(config, options.network.packet_bytes);
  catch_stop_signals();
  const sim::Pacing pacing{.frames = feed.frames,
                           .readout_us = options.readout_us.value_or(config.readout_us),
                           .is_dedicated = options.has_own_core || placement.core_count() > 1,
                           .is_lock_step = options.is_lock_step,
                           .keeps_commands = options.out.has_value(),
                           .must_stop = is_stop_requested,
                           .on_waiting = say_waiting};
  const sim::Summary summary = feed.scene ? sim::simulate(config.system, *feed.scene, links, pacing, options.network)
                                          : sim::replay(config.system, feed.streams, links, pacing);

  print(fmt::format("sim: {} frames{} ({}), {} begun late, {} answered\n", summary.frames,
                    summary.rate_hz > 0 ? fmt::format(" at {:.0f} Hz", summary.rate_hz) : "", feed.description,
                    summary.late_frames, summary.from_first_pixel.count()));
  print(network_text(options.network, summary) + round_trip_text("first", summary.from_first_pixel) +
        round_trip_text("last", summary.from_last_pixel));
  write_commands(config, options, summary);
  return done;
}

void declare_sim(Arguments& program) {
  program.command(
      "sim", "Play the cameras, network and mirrors of a configuration", simulate,
      [](Arguments& command, SimOptions& options) {
        command.text("config", options.config, "The configuration file").required();
        command
            .text("--replay", options.replay,
                  "Send these frames: an array file, or a pcap or pcapng capture, for each sensor")
            .shown_as("FILE");
        add_frames(command, options.frames, "End after this many frames (default: a replay's own, else until Ctrl-C)");
        command.flag("--own-core", options.has_own_core, "").hidden();
        add_readout(command, options.readout_us);
        command.flag("--lock-step", options.is_lock_step, "Wait for each frame's command before the next frame");
        command
            .text("--out", options.out,
                  "Write the commands that came, and with --optics the star's images, into this folder")
            .shown_as("DIR");
        const Argument optics =
            command.text("--optics", options.optics, "Simulate these optics, in lock-step").shown_as("FILE");
        command
            .text("--light-switch", options.light_switch, "A file that holds off, lamp or sky, read before each frame")
            .shown_as("FILE")
            .needs(optics);
        command
            .number<std::uint64_t>("--settle-frames", options.settle_frames, 0, INT64_MAX, "a whole number from 0",
                                   "Frames of sky before the science camera opens (default: 100)")
            .needs(optics);
        add_network(command, options.network);
      });
}

}  // namespace tau0::cli
