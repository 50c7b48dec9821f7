#include "rtc/tools/simulation/simulation.hpp"

#include <fmt/format.h>

#include "rtc/base/console.hpp"
#include "rtc/base/error.hpp"
#include "rtc/base/exit_status.hpp"
#include "rtc/base/stop_signal.hpp"
#include "rtc/formats/arrays/fits_writer.hpp"
#include "rtc/formats/arrays/output.hpp"
#include "rtc/formats/arrays/result_files.hpp"
#include "rtc/realtime/transport/frame_ack.hpp"
#include "rtc/server/controller/transports.hpp"
#include "sim/optics/light_switch.hpp"
#include "sim/optics/optical_scene.hpp"
#include "sim/optics/science_files.hpp"
#include "sim/replay.hpp"

namespace tau0::simulation {
namespace {

constexpr const char* commands_name = "commands.fits";

/// What the cameras send: a scene, or captures.
struct FrameSupply {
  std::unique_ptr<sim::Scene> scene;
  std::vector<sim::CapturedStream> streams;
  std::string description;
  std::uint64_t frames = 0;
};

FrameSupply open_captures(const Config& config, const SimOptions& options) {
  const System& system = config.system;
  if (options.replay.size() != system.sensors.size() || !std::ranges::all_of(options.replay, sim::names_capture)) {
    throw InputError(fmt::format("--replay: with a capture, each of the {} sensors needs one", system.sensors.size()),
                     "several may name the same file, each with its port: FILE[PORT]");
  }
  if (!options.network.is_ideal() || options.readout_us) {
    throw InputError("--replay: a capture is played as it was recorded",
                     "leave out --readout-us and the network's options");
  }
  FrameSupply supply{.frames = UINT64_MAX};
  for (std::size_t s = 0; s < system.sensors.size(); ++s) {
    supply.streams.push_back(
        sim::open_stream(options.replay[s], system.sensors[s], system.rate_of(s), config.sources[s].udp.topic));
    if (!system.sensors[s].is_slow()) supply.frames = std::min(supply.frames, supply.streams.back().frames);
  }
  if (options.frames > supply.frames) {
    throw InputError(fmt::format("--frames: found {}, but a capture is played once, and this one has {}",
                                 *options.frames, supply.frames));
  }
  supply.frames = options.frames.value_or(supply.frames);
  supply.description =
      fmt::format("a capture of {} to port {}", supply.streams[0].format == net::WireFormat::gvsp ? "GVSP" : "UDP",
                  supply.streams[0].port);
  return supply;
}

FrameSupply open_supply(const Config& config, const SimOptions& options) {
  if (std::ranges::any_of(options.replay, sim::names_capture)) return open_captures(config, options);
  FrameSupply supply{options.replay.empty() ? sim::make_synthetic_scene(config)
                                            : sim::make_replayed_scene(config, options.replay)};
  supply.description = supply.scene->description();
  supply.frames = options.frames.value_or(supply.scene->natural_length());
  return supply;
}

/// Nothing without --out.
std::optional<ResultFiles> prepare_output(const Config& config, const SimOptions& options,
                                          std::vector<std::filesystem::path> inputs = {}) {
  if (!options.out) return std::nullopt;
  std::ranges::copy(config.inputs, std::back_inserter(inputs));
  for (const std::string& name : options.replay) inputs.insert(inputs.end(), {name, name.substr(0, name.rfind('['))});
  std::vector<std::string> names = sim::science_file_names();
  names.emplace_back(commands_name);
  return with_context("--out", [&] {
    prepare_folder(*options.out);
    return ResultFiles(*options.out, names, inputs);
  });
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

void say_warning(const std::string& text) {
  tell("warning: " + text);
}

void say_waiting() {
  tell("sim: waiting for the controller");
}

sim::SceneSettings scene_settings(const SimOptions& options) {
  if (!options.replay.empty()) throw InputError("--optics cannot go with --replay", "both say what the cameras see");
  if (options.settle_frames && !options.out) throw InputError("--settle-frames is for the exposure of --out");
  if (options.exposure_frames && !options.out) throw InputError("--exposure-frames is for the exposure of --out");
  sim::SceneSettings settings{.seed = options.network.seed};
  if (options.light_switch)
    settings.light =
        with_context("--light-switch", [&] { return sim::LightSwitch(*options.light_switch, say_warning); });
  if (options.out) settings.settle_frames = options.settle_frames.value_or(default_settle_frames(options.frames));
  if (options.frames && settings.settle_frames >= options.frames) {
    throw InputError(fmt::format("--settle-frames: found {}, which leaves none of the {} frames for the science camera",
                                 *settings.settle_frames, *options.frames));
  }
  return settings;
}

void write_science_output(const Optics& optics, const sim::ScienceExposure& exposure,
                          const std::filesystem::path& out) {
  if (exposure.frames == 0)
    return tell("warning: the science camera saw no sky once the loop had settled, so there is no Strehl ratio");
  sim::write_science(optics, exposure, out);
  print(fmt::format("sim: Strehl ratio at {:g} nm over {} frames: {:.3f}, and {:.3f} with the mirrors flat\n",
                    optics.science.wavelength_nm, exposure.frames, exposure.corrected[exposure.central].strehl(),
                    exposure.uncorrected.strehl()));
  print(fmt::format("sim: wrote {}, with the star's images beside it\n", (out / sim::strehl_name).string()));
}

int simulate_optics(const Config& config, const SimOptions& options) {
  const Optics optics = load_optics(*options.optics, config.system);
  sim::OpticalScene scene(config, optics, scene_settings(options));
  if (!config.is_lock_step) {
    tell(fmt::format(R"(warning: {} lacks "lock_step": true, so the controller may take a slow frame for a fault)",
                     config.path.string()));
  }
  std::optional<ResultFiles> results = prepare_output(config, options, optics.inputs);
  const bool keeps_commands = options.out && options.frames;
  const sim::Links links = open_far_ends(config, options.network.packet_bytes);
  catch_stop_signals();
  const auto is_over = [&] {
    return is_stop_requested() || scene.science().frames >= options.exposure_frames.value_or(UINT64_MAX);
  };
  const sim::Pacing pacing{.frames = options.frames.value_or(UINT64_MAX),
                           .readout_us = options.readout_us.value_or(0),
                           .is_lock_step = true,
                           .has_optics = true,
                           .keeps_commands = keeps_commands,
                           .must_stop = is_over,
                           .on_waiting = say_waiting,
                           .on_warning = say_warning};
  const sim::Summary summary = sim::simulate(config.system, scene, links, pacing, options.network);
  print(fmt::format("sim: {} frames in lock-step{} ({}), {} answered\n{}", summary.frames,
                    summary.rate_hz > 0 ? fmt::format(", {:.0f} a second", summary.rate_hz) : "", scene.description(),
                    summary.from_first_pixel.count(), network_text(options.network, summary)));
  if (results) {
    results->replace([&] {
      write_commands(config, options, summary);
      write_science_output(optics, scene.science(), *options.out);
    });
  }
  if (summary.frames < options.frames && !is_over())
    throw Error(fmt::format("the controller went away at frame {} of {}", summary.frames, *options.frames));
  return done;
}

}  // namespace

sim::Links open_far_ends(const Config& config, std::size_t payload_bytes) {
  sim::Links links{open_camera_links(config, payload_bytes)};
  links.mirrors = open_mirror_links(config);
  links.ack_socket = ack_socket_name(config.sources, config.sinks);
  return links;
}

int run_simulator(const SimOptions& options) {
  const Config config = load_config(options.config, Role::simulator);
  if (options.optics) return simulate_optics(config, options);
  const FrameSupply supply = open_supply(config, options);
  if (options.out && supply.frames == UINT64_MAX) throw InputError("--out: the run needs an end", "give --frames");
  std::optional<ResultFiles> results = prepare_output(config, options);

  // A controller's engine takes the last cores.
  const Placement placement;
  placement.bind_to_first_cpu();
  const sim::Links links = open_far_ends(config, options.network.packet_bytes);
  catch_stop_signals();
  const sim::Pacing pacing{.frames = supply.frames,
                           .readout_us = options.readout_us.value_or(config.readout_us),
                           .is_dedicated = options.has_own_core || placement.core_count() > 1,
                           .is_lock_step = options.is_lock_step,
                           .keeps_commands = options.out.has_value(),
                           .must_stop = is_stop_requested,
                           .on_waiting = say_waiting,
                           .on_warning = say_warning};
  const sim::Summary summary = supply.scene
                                   ? sim::simulate(config.system, *supply.scene, links, pacing, options.network)
                                   : sim::replay(config.system, supply.streams, links, pacing);

  print(fmt::format("sim: {} frames{} ({}), {} begun late, {} answered\n", summary.frames,
                    summary.rate_hz > 0 ? fmt::format(" at {:.0f} Hz", summary.rate_hz) : "", supply.description,
                    summary.late_frames, summary.from_first_pixel.count()));
  print(network_text(options.network, summary) + round_trip_text("first", summary.from_first_pixel) +
        round_trip_text("last", summary.from_last_pixel));
  if (results) results->replace([&] { write_commands(config, options, summary); });
  return done;
}

}  // namespace tau0::simulation
