// The arguments that several commands take.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "rtc/base/ranges.hpp"
#include "rtc/cli/commands.hpp"
#include "sim/presets.hpp"

namespace tau0::cli {
namespace {

void add_operation(Arguments& command, LoopOptions& options) {
  Arguments group = command.group("Operation", "Control and recording");
  group.text("--control", options.control, "Serve the live page and tau0 ctl here, such as 127.0.0.1:7070")
      .shown_as("ADDRESS:PORT");
  add_token(group, options.token_file);
  group.folder("--record", options.recording.record, "Record slopes, commands and parameters into this new folder");
  group.number<std::uint32_t>("--record-pixels", options.recording.pixels_every, 1, INT32_MAX, "a whole number from 1",
                              "Record the pixels of every Nth frame too; replay needs 1");
  group.folder("--dump", options.recording.dump, "Like --record, but keep only the seconds before each fault");
  group.folder("--record-root", options.recording.root,
               "Let tau0 ctl record and the page make recordings in this folder");
}

void add_outside_telemetry(Arguments& command, analysis::OutsideOptions& options) {
  Arguments group = command.group("Other controllers", "Plain arrays, and what they or an AOT file lack");
  group.file("--slopes", options.slopes, "Frames × slopes (default: the folder's slopes.*)");
  group.file("--commands", options.commands, "Frames × actuators (default: the folder's commands.*)");
  group.flag("--open-loop", options.is_open_loop,
             "The slopes are open-loop or pseudo open-loop ones, and need no commands");
  group.number("--rate", options.rate_hz, 0.01, 1e6, "hertz, from 0.01 to 1000000", "The frames in a second");
  group.file("--frame-numbers", options.frame_numbers, "Each row's, if frames are missing");
  group.file("--control-matrix", options.control_matrix, "Actuators × slopes (default: fitted to the frames)");
  group.file("--grid", options.grid, "A Shack-Hartmann's subapertures, as a mask or an index map");
  group.number("--window", options.window_px, 2.0, 1000.0, "The pixels across a subaperture");
  group.text("--slope-unit", options.slope_unit, "The slopes' (default: pix with --pixel-arcsec)")
      .one_of({"pix", "rad", "arcsec", "mas"});
  group.text("--sensor", options.sensor, "Take this sensor's loop from an AOT file (default: the largest)")
      .shown_as("NAME");
}

}  // namespace

std::vector<std::string> preset_names() {
  return mapped(sim::presets(), &sim::Preset::name);
}

std::string preset_help() {
  const std::vector<std::string> names = preset_names();
  return fmt::format("{} or {}", fmt::join(names.begin(), names.end() - 1, ", "), names.back());
}

void add_frames(Arguments& command, std::optional<std::uint64_t>& frames, const std::string& help) {
  command.number<std::uint64_t>("--frames", frames, 1, INT64_MAX, "a whole number from 1", help);
}

void add_low_orders(Arguments& command, std::optional<std::string>& modes) {
  command.text("--low-orders", modes, "The natural stars' modes in split tomography (default: all that lasers miss)")
      .shown_as("LIST")
      .suggests({"tilt", "tilt,focus", "tilt,plate-scale", "tilt,focus,plate-scale", "none"});
}

void add_readout(Arguments& command, std::optional<double>& readout_us) {
  command.number<double>("--readout-us", readout_us, 0, 1e7, "The time from a frame's first row to its last");
}

void add_network(Arguments& command, sim::NetworkSettings& network) {
  Arguments group = command.group("Network", "The simulated link from each camera");
  group.number<double>("--link-gbps", network.link_gbps, 0.001, 10000, "Its rate (default: no limit)");
  group.number<double>("--fibre-km", network.fibre_km, 0, 10000, "Its length, at 4.9 µs per km");
  group.number<std::size_t>("--packet-bytes", network.packet_bytes, 16, 65000, "The bytes of pixels in a packet");
  const std::string chance = "a chance from 0 to 1, such as 0.01 for 1%";
  group.number<double>("--loss", network.loss, 0, 1, chance, "The chance that a packet is lost");
  group.number<double>("--reorder", network.reorder, 0, 1, chance, "The chance that a packet is overtaken");
  group.number<double>("--duplicate", network.duplicate, 0, 1, chance, "The chance that a packet comes twice");
  group.number<double>("--jitter-us", network.jitter_us, 0, 1e5, "Delay each frame by up to this much");
  group.number<std::uint64_t>("--seed", network.seed, 0, UINT64_MAX, "a whole number from 0",
                              "For these chances, and for the turbulence and noise of --optics (default: 1)");
}

void add_threads(Arguments& command, unsigned& threads) {
  command.number<unsigned>("--threads", threads, 1, 1024,
                           "Threads of the CPU engine (default: by the matrix and the cores)");
}

void add_engine(Arguments& command, EngineOptions& options) {
  command.choice("--engine", options.engine, {"auto", "cpu", "cuda"}, "auto takes a GPU if there is one");
  command.text("--cuda-mode", options.cuda_mode, "launch and graph are for comparison (default: persistent)")
      .one_of({cuda_mode_names.begin(), cuda_mode_names.end()});
  add_threads(command, options.threads);
}

void add_token(Arguments& command, std::optional<std::string>& file) {
  command.file("--token-file", file, "Has the control interface's token (default: TAU0_TOKEN has it)");
}

void add_controller(Arguments& command, std::string& at, std::optional<std::string>& token_file) {
  command.text("--at", at, fmt::format("The controller (default: TAU0_AT, or else {})", control::default_address))
      .shown_as("ADDRESS:PORT");
  add_token(command, token_file);
}

void add_wait(Arguments& command, double& wait_s) {
  command
      .number<double>("--wait", wait_s, 0, 1e6, "seconds, from 0 on",
                      "Wait so long for a controller that is still starting")
      .shown_as("SECONDS");
}

void add_connection(Arguments& command, calibration::Connection& options) {
  add_controller(command, options.at, options.token_file);
  add_wait(command, options.wait_s);
  command
      .number<double>("--timeout", options.timeout_s, 0.1, 1e6, "seconds, from 0.1 on",
                      "How long to wait for a frame (default: 10, or 120 in lock-step)")
      .shown_as("SECONDS");
  command.number<std::uint32_t>("--pixels-every", options.pixels_every, 1, 1'000'000,
                                "Take the pixels of every Nth frame (default: as many as the loop can spare)");
}

void add_loop(Arguments& command, LoopOptions& options, const std::string& default_frames) {
  add_frames(command, options.frames, "End after this many frames (default: " + default_frames + ")");
  command.folder("--out", options.out, "Write the report and each frame's timings into this folder");
  command.number<std::uint64_t>(
      "--keep-timings", options.kept_timings, 0, std::uint64_t{1} << 40, "a whole number from 0",
      "How many frames' timings --out keeps, the newest, at 48 bytes each (default: 3600000)");
  command.flag("--check", options.check, "Exit with status 3 if the budget is missed");
  add_engine(command, options.engine);
  add_operation(command, options);
}

void add_telemetry_input(Arguments& command, analysis::TelemetryOptions& options, const std::string& frames_help) {
  command.text("dir", options.folder, "A recording; or another controller's AOT file, or folder of arrays");
  command.text("--at", options.at, "A running controller, in place of a recording (default: TAU0_AT)")
      .shown_as("ADDRESS:PORT");
  add_token(command, options.token_file);
  command.number<std::uint32_t>("--first-frame", options.first_frame, 0, UINT32_MAX,
                                "Begin with the frame of this number");
  add_frames(command, options.frames, frames_help);
  command.file("--optics", options.optics, "The telescope, stars and mirrors (default: the recording's optics.json)");
  command.number("--diameter", options.diameter_m, 0.001, 200.0, "metres, from 0.001 to 200",
                 "The telescope's, in metres, in place of --optics");
  command.number("--obstruction", options.obstruction, 0.0, 0.9, "a share from 0 to 0.9",
                 "With --diameter: the central one's share of it (default: 0)");
  command.number("--pixel-arcsec", options.pixel_arcsec, 1e-4, 1e4, "arcseconds, from 0.0001 to 10000",
                 "With --diameter: a Shack-Hartmann's pixel on the sky");
  command.file("--interaction", options.interaction,
               "The interaction matrix, slopes × actuators (default: the recording's, or the reconstructor's inverse)");
  command.number("--delay", options.delay_frames, 1.0, 100.0, "frames, from 1 to 100",
                 "The loop's, in frames (default: the pseudo open loop's, the optics', or 2)");
  add_outside_telemetry(command, options.outside);
}

void take_address_variable(analysis::TelemetryOptions& options) {
  if (!options.folder && !options.at && !options.outside.slopes) options.at = control::address_variable();
}

}  // namespace tau0::cli
