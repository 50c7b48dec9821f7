#include "rtc/cli/calibrate_live.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <cmath>

#include "rtc/base/console.hpp"
#include "rtc/base/stop_signal.hpp"
#include "rtc/cli/shared_arguments.hpp"
#include "rtc/tools/calibration/light.hpp"

namespace tau0::cli {
namespace {

constexpr std::int64_t redraw_ns = 100 * ns_per_ms;
constexpr std::int64_t plain_line_ns = 5 * ns_per_s;
constexpr double gain_margin = 0.9;

control::Client reach(const ReachOptions& options) {
  control::Client client(with_context("--at", [&] { return control::HostAndPort::parse(options.at); }),
                         control::find_token(options.token_file));
  return client;
}

void draw(const std::string& text) {
  // Without wrapping, or a narrow terminal would scroll.
  static_cast<void>(std::fputs(("\r\x1b[?7l" + text + "\x1b[K\x1b[?7h").c_str(), stderr));
}

}  // namespace

calibration::InteractionPlan PokeOptions::plan(const System& system) const {
  const auto* name = std::ranges::find(calibration::method_names, method);
  calibration::InteractionPlan plan{
      static_cast<calibration::Method>(name - calibration::method_names.begin()), {}, amplitude, frames};
  if (modes)
    plan.modes = with_context("--modes", [&] { return calibration::load_modes(*modes, system.actuator_count()); });
  return plan;
}

void add_reach(Arguments& command, ReachOptions& options) {
  options.at = control::default_address;
  command.text("--at", options.at, "The controller (default: " + options.at + ")").shown_as("ADDRESS:PORT");
  add_token(command, options.token_file);
  command
      .number<double>("--timeout", options.patience.timeout_s, 0.1, 1e6, "seconds, from 0.1 on",
                      "How long to wait for a frame (default: 10, or 120 in lock-step)")
      .shown_as("SECONDS");
  command
      .number<std::uint32_t>("--pixels-every", options.patience.pixels_every, 1, 1'000'000,
                             "a whole number from 1 to 1000000",
                             "Take the pixels of every Nth frame (default: as many as the loop can spare)")
      .shown_as("N");
}

void add_amplitude(Arguments& command, std::optional<double>& amplitude) {
  command.number<double>("--amplitude", amplitude, 1e-30, 1e30, "a number above 0, in the mirrors' unit",
                         "The most that an actuator moves from its base (default: found by probing)");
}

void add_pokes(Arguments& command, PokeOptions& options) {
  command.choice("--method", options.method, {calibration::method_names.begin(), calibration::method_names.end()},
                 "Move all actuators or modes at once, or one at a time");
  command.text("--modes", options.modes, "Measure these modes, actuators × modes, and not single actuators")
      .shown_as("FILE");
  add_amplitude(command, options.amplitude);
  command.number<std::size_t>("--frames", options.frames, 1, 10'000, "a whole number from 1 to 10000",
                              "Frames for each push and each pull (default: as the noise needs)");
}

void add_threshold(Arguments& command, std::optional<double>& sigmas, const std::string& help) {
  command.number<double>("--threshold-sigmas", sigmas, 0, 100, "a number from 0 to 100", help);
}

ProgressDisplay::ProgressDisplay() : is_terminal_(isatty(STDERR_FILENO) != 0) {}

ProgressDisplay::~ProgressDisplay() {
  clear();
}

void ProgressDisplay::clear() {
  if (std::exchange(is_showing_, false)) draw("");
}

void ProgressDisplay::progress(const std::string& task, std::size_t done, std::size_t total) {
  const std::int64_t now = now_ns();
  if (task != task_) {
    task_ = task;
    began_ns_ = now;
  } else if (now - shown_ns_ < (is_terminal_ ? redraw_ns : plain_line_ns)) {
    return;
  }
  shown_ns_ = now;
  std::string text = task;
  if (done > 0 && done < total) {
    const double share = static_cast<double>(done) / static_cast<double>(total);
    const double spent_s = static_cast<double>(now - began_ns_) / ns_per_s;
    text += fmt::format(": {:.0f}%", std::floor(100 * share));
    if (spent_s > 1) text += fmt::format(", about {:.0f} s to go", std::ceil(spent_s * (1 - share) / share));
  }
  if (!is_terminal_) return tell("  " + text);
  draw(text);
  is_showing_ = true;
}

void ProgressDisplay::warn(const std::string& text) {
  if (std::ranges::count(warnings_, text) > 0) return;
  warnings_.push_back(text);
  clear();
  tell("warning: " + text);
}

void ProgressDisplay::result(const std::string& step, const std::string& text) {
  clear();
  print(fmt::format("{:<14}{}\n", step, text));
}

Workbench::Workbench(const ReachOptions& options) : loop(reach(options), options.patience, display) {
  catch_stop_signals();
}

std::vector<calibration::Dark> Workbench::darks(std::span<const std::size_t> sensors, std::size_t frames,
                                                bool allows_light) {
  std::vector<calibration::Dark> darks = measure_darks(loop, sensors, frames, allows_light);
  for (const calibration::Dark& dark : darks) {
    display.result("dark",
                   fmt::format("{}: level {:.5g}, noise {:.3g}, {} hot pixels; a threshold of {:.3g} is {:g} sigmas",
                               system().sensors[dark.sensor].name, dark.level, dark.noise, dark.hot_pixels,
                               calibration::usual_threshold_sigmas * dark.noise, calibration::usual_threshold_sigmas));
  }
  return darks;
}

std::vector<calibration::Reference> Workbench::references(std::span<const std::size_t> sensors, std::size_t frames) {
  std::vector<calibration::Reference> references = measure_references(loop, sensors, frames);
  for (const calibration::Reference& reference : references) {
    display.result("reference", fmt::format("{}: {:.3g} rms, with a noise of {:.2g} in one frame",
                                            system().sensors[reference.sensor].name, reference.rms, reference.noise));
  }
  return references;
}

std::vector<calibration::Delay> Workbench::delays(std::optional<double> amplitude) {
  require_light(loop);
  std::vector<calibration::Delay> delays;
  for (std::size_t m = 0; m < system().mirrors.size(); ++m) {
    const calibration::Delay& delay = delays.emplace_back(measure_delay(player, m, amplitude));
    display.result(
        "delay",
        fmt::format("{}: {:.2f} ± {:.2f} frames, settled after {}; an integrator goes unstable at a gain of {:.2f}",
                    system().mirrors[m].name, delay.frames, delay.error_frames, delay.timing.settled,
                    calibration::critical_gain(delay.frames)));
  }
  return delays;
}

calibration::MeasuredInteraction Workbench::interaction(std::span<const calibration::Delay> delays,
                                                        const calibration::InteractionPlan& plan) {
  calibration::MeasuredInteraction measured = measure_interaction(player, delays, plan);
  require_light(loop);
  for (const calibration::MirrorRun& run : measured.runs) {
    display.result("interaction", fmt::format("{}: {} shapes at ±{:.3g}, {} frame{} of each sign; errors of {:.2g}%",
                                              system().mirrors[run.mirror].name, run.shapes, run.amplitude, run.frames,
                                              run.frames == 1 ? "" : "s", 100 * run.error_share));
  }
  const std::size_t dead = measured.dead.size();
  const std::string kind =
      fmt::format("{}{}", measured.is_modal ? "unseen mode" : "dead actuator", dead == 1 ? "" : "s");
  display.result("", dead == 0 ? fmt::format("no {}", kind)
                               : fmt::format("{} {}: {}", dead, kind, reconstruction::describe_list(measured.dead)));
  return measured;
}

calibration::Checked Workbench::check(std::span<const float> matrix, const calibration::CheckPlan& plan) {
  const calibration::Checked checked = check_reconstructor(player, matrix, plan);
  display.result(
      "check", fmt::format("fresh shapes come back with the right sign, {:.2f} of their size and a likeness of {:.2f}",
                           checked.size, checked.likeness));
  return checked;
}

void Workbench::show(const reconstruction::Reconstructor& reconstructor) {
  const std::string lines = summary(reconstructor);
  for (std::size_t first = 0, end = 0; (end = lines.find('\n', first)) != std::string::npos; first = end + 1)
    display.result(first == 0 ? "reconstructor" : "", lines.substr(first, end - first));
  for (const std::string& warning : reconstructor.warnings) display.warn(warning);
}

std::vector<double> Workbench::check_amplitudes(std::span<const calibration::Delay> delays,
                                                const calibration::MeasuredInteraction& measured,
                                                const calibration::InteractionPlan& plan) {
  if (measured.is_modal || plan.method != calibration::Method::hadamard || plan.amplitude)
    return probe_mirrors(player, delays, {});
  std::vector<double> amplitudes;
  amplitudes.reserve(measured.runs.size());
  for (const calibration::MirrorRun& run : measured.runs) amplitudes.push_back(run.amplitude);
  return amplitudes;
}

std::optional<Error> Workbench::gain_objection(std::span<const calibration::Delay> delays, double size) const {
  const double gain = loop.number("controller.gain").value_or(0);
  const double delay = std::ranges::max(delays, {}, &calibration::Delay::frames).frames;
  const double critical = calibration::critical_gain(delay) / size;
  if (gain < gain_margin * critical || loop.is_pseudo_open()) return std::nullopt;
  return Error(fmt::format("the loop is not safe to close: controller.gain is {:g}, but with {:.2f} frames of delay an "
                           "integrator goes unstable at {:.2f}",
                           gain, delay, critical),
               fmt::format("before closing the loop: tau0 ctl set controller.gain={:.2g}", 0.4 * critical));
}

}  // namespace tau0::cli
