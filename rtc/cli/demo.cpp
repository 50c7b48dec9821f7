// tau0 demo: a preset's controller in this process, and `tau0 sim` as its child.
#include <fmt/core.h>

#include <algorithm>
#include <csignal>

#include "drivers/datagram/socket.hpp"
#include "rtc/base/child_process.hpp"
#include "rtc/base/console.hpp"
#include "rtc/base/error.hpp"
#include "rtc/base/memory_check.hpp"
#include "rtc/base/stop_signal.hpp"
#include "rtc/cli/controller.hpp"
#include "rtc/cli/demo_optics.hpp"
#include "rtc/cli/launched.hpp"
#include "rtc/cli/shared_arguments.hpp"
#include "rtc/formats/arrays/output.hpp"
#include "sim/preset_files.hpp"
#include "sim/preset_optics.hpp"

namespace tau0::cli {
namespace {

constexpr double default_seconds = 5;
constexpr double optical_seconds = 2;

/// Addresses that no other demo has.
std::vector<std::string> private_addresses(const sim::Preset& preset, const std::string& transport,
                                           const std::string& tag) {
  std::vector<std::string> addresses = sim::device_names(preset);
  for (std::string& address : addresses) {
    address =
        transport == "udp" ? "udp://" + net::reserve_loopback_address() : fmt::format("shm://{}-{}", tag, address);
  }
  return addresses;
}

/// In memory, since the simulator needs no matrix and the largest would be 3.5 GB on disk.
std::shared_ptr<const Matrix> make_matrix(const sim::Preset& preset, Precision precision, const Columns& columns) {
  const std::size_t slopes = columns.empty() ? preset.slope_count() : columns.size();
  require_memory(static_cast<double>(preset.actuator_count() * slopes * (sizeof(float) + size_of(precision))),
                 "the demo of " + preset.name, "tau0 init and tau0 run need half as much");
  auto matrix = std::make_shared<Matrix>(preset.actuator_count(), slopes);
  auto next = matrix->stored().begin();
  sim::for_each_matrix_row(preset, [&](std::span<const float> row) {
    if (is_stop_requested()) throw Error("interrupted before the loop started");
    next = columns.empty() ? std::ranges::copy(row, next).out
                           : std::ranges::transform(columns, next, [&](std::size_t i) { return row[i]; }).out;
  });
  return matrix;
}

MatrixLoader matrix_loader(const DemoOptions& options) {
  return [&options](const Config& config, const Columns& columns) {
    return options.has_optics ? load_matrix(config, Keeping::in_memory, columns)
                              : make_matrix(sim::find_preset(options.preset), config.system.precision, columns);
  };
}

/// The path is the root's.
Config load_closed(std::string path, cluster::Ranks* ranks) {
  if (ranks != nullptr) ranks->broadcast(cluster::Message::of(cluster::Subject::set_up, path)).read(path);
  Config config = load_config(path, ranks != nullptr ? Role::rank : Role::controller);
  config.parameters.mode = LoopMode::closed;
  return config;
}

void check_ranks(const cluster::Ranks& ranks, const sim::Preset& preset) {
  if (ranks.size() > preset.sensors) {
    throw InputError(fmt::format("{} has {} sensor{}, but {} ranks were started, and each needs one", preset.name,
                                 preset.sensors, preset.sensors == 1 ? "" : "s", ranks.size()),
                     "use fewer ranks, or name a preset with more sensors: bench-mcao or elt-mcao");
  }
  for (unsigned rank = 1; rank < ranks.size(); ++rank) {
    if (ranks.host_of(rank) != ranks.host_of(0))
      throw InputError("the demo is for one machine, but " + ranks.name_of(rank) + " is on another",
                       "use tau0 init, tau0 run and tau0 sim");
  }
}

std::vector<std::string> simulator_command(const DemoOptions& options, const std::filesystem::path& config,
                                           bool has_own_core) {
  // It has no frame limit: if the last frames are lost, only later ones can tell the controller of them.
  std::vector<std::string> command{"/proc/self/exe", "sim", config};
  if (options.readout_us) command.push_back(fmt::format("--readout-us={}", *options.readout_us));
  const sim::NetworkSettings& network = options.network;
  if (network.link_gbps) command.push_back(fmt::format("--link-gbps={}", *network.link_gbps));
  if (network.packet_bytes > 0) command.push_back(fmt::format("--packet-bytes={}", network.packet_bytes));
  command.insert(command.end(),
                 {fmt::format("--fibre-km={}", network.fibre_km), fmt::format("--loss={}", network.loss),
                  fmt::format("--reorder={}", network.reorder), fmt::format("--duplicate={}", network.duplicate),
                  fmt::format("--jitter-us={}", network.jitter_us), fmt::format("--seed={}", network.seed)});
  if (has_own_core) command.emplace_back("--own-core");
  return command;
}

/// `tau0 sim`, for as long as the controller runs.
class DemoSimulator {
 public:
  DemoSimulator(std::vector<std::string> command, bool has_optics)
      : command_(std::move(command)), has_optics_(has_optics) {}

  Hooks hooks() {
    return {[this] { process_.emplace(command_); }, [this] { check(); }, [this] { end(); }};
  }

  /// Passes on what it said, and gives the exit status if it refused its arguments.
  std::optional<int> conclude() {
    if (!process_) return std::nullopt;
    const std::string said = process_->output();
    if (process_->status() == bad_input) {
      tell(said.substr(0, said.find_last_not_of('\n') + 1));
      return bad_input;
    }
    // With optics, the report has its results.
    if (!has_optics_ || process_->status() != done) print(said);
    return std::nullopt;
  }

 private:
  void check() {
    // Ctrl-C reaches both processes, and may end the simulator first.
    const std::optional<int> status = process_->status();
    if (!status || is_stop_requested() || (has_optics_ && status == done)) return;
    throw Error(fmt::format("the simulator ended early, with status {}", *status));
  }

  // Before the way to the safe shape, whose commands it would take for answers to its frames.
  void end() {
    if (!process_) return;
    process_->signal(SIGTERM);
    process_->wait(has_optics_ ? 60 : 2);  // It has images to write.
  }

  std::vector<std::string> command_;
  bool has_optics_;
  std::optional<ChildProcess> process_;
};

int demo_with_optics(const DemoOptions& options, const LoopOptions& loop, const std::filesystem::path& folder,
                     cluster::Ranks* ranks) {
  const OpticalDemo bench(loop, folder);
  const std::filesystem::path config_path = bench.calibrate(options.network.seed);
  Controller controller(load_closed(config_path, ranks), loop, matrix_loader(options), ranks);

  std::vector<std::string> command = simulator_command(options, config_path, false);
  std::ranges::copy(bench.simulator_arguments(), std::back_inserter(command));
  // Then the exposure ends with the loop's last frame.
  if (loop.frames && options.network.loss == 0) command.push_back(fmt::format("--frames={}", *loop.frames));
  DemoSimulator simulator(command, true);
  Report report = controller.run(simulator.hooks());
  if (const auto status = simulator.conclude()) return *status;
  report.strehl = bench.collect();
  return controller.conclude(report);
}

}  // namespace

int demo(const DemoOptions& options) {
  cluster::Ranks* ranks = join_ranks("demo");
  if (is_member(ranks))
    return serve_cameras(*ranks, load_closed({}, ranks), options.loop.engine, matrix_loader(options));
  const sim::Preset& preset = sim::find_preset(options.preset);
  if (ranks != nullptr) check_ranks(*ranks, preset);
  if (options.has_optics) sim::require_optics(preset);
  if (options.network.spoils_packets() && options.transport != "udp")
    throw InputError("--loss, --reorder and --duplicate need packets", "add --transport udp");
  if (options.network.loss == 1) throw InputError("--loss: found 1, but the demo ends only when frames come");
  catch_stop_signals();
  const TemporaryFolder folder;
  sim::write_preset(preset,
                    {private_addresses(preset, options.transport, folder.path().filename()),
                     options.precision == "f16" ? Precision::f16 : Precision::f32, options.has_optics},
                    folder.path());
  LoopOptions loop = options.loop;
  if (!loop.frames && !loop.control)
    loop.frames = static_cast<std::uint64_t>((options.has_optics ? optical_seconds : default_seconds) * preset.rate_hz);
  if (options.has_optics) return demo_with_optics(options, loop, folder.path(), ranks);

  const auto config_path = folder.path() / sim::preset_config_name;
  Controller controller(load_closed(config_path, ranks), loop, matrix_loader(options), ranks);
  DemoSimulator simulator(simulator_command(options, config_path, controller.placement().is_dedicated()), false);
  const Report report = controller.run(simulator.hooks());
  if (const auto status = simulator.conclude()) return *status;
  return controller.conclude(report);
}

void declare_demo(Arguments& program, GpuOpener open_gpu) {
  program.command("demo", "Run a preset's simulator and controller together, ending in a report", demo,
                  [&](Arguments& command, DemoOptions& options) {
                    command.text("preset", options.preset, std::string(preset_help) + " (default: vlt-sh)");
                    command.flag("--optics", options.has_optics,
                                 "Calibrate on simulated optics, and report the Strehl ratio in place of latency");
                    add_loop(command, options.loop, open_gpu,
                             "five seconds' worth, or two with --optics; with --control, until Ctrl-C");
                    command.choice("--transport", options.transport, {"shm", "udp"}, "For frames and commands");
                    command.choice("--precision", options.precision, {"f32", "f16"}, "Of the matrix");
                    add_readout(command, options.readout_us);
                    add_network(command, options.network);
                  });
}

}  // namespace tau0::cli
