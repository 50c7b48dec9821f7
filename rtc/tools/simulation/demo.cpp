#include "rtc/tools/simulation/demo.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <csignal>

#include "drivers/datagram/socket.hpp"
#include "rtc/base/child_process.hpp"
#include "rtc/base/console.hpp"
#include "rtc/base/error.hpp"
#include "rtc/base/exit_status.hpp"
#include "rtc/base/memory_check.hpp"
#include "rtc/base/stop_signal.hpp"
#include "rtc/formats/arrays/output.hpp"
#include "rtc/server/controller/this_rank.hpp"
#include "rtc/tools/simulation/optical_demo.hpp"
#include "sim/preset_files.hpp"
#include "sim/preset_optics.hpp"

namespace tau0::simulation {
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

/// With the loop closed. All ranks use the root's path.
Config load_closed(std::string path, cluster::Ranks* ranks) {
  if (ranks != nullptr) ranks->broadcast(cluster::Message::of(cluster::MessageType::set_up, path)).read(path);
  Config config = load_config(path, ranks != nullptr ? Role::rank : Role::controller);
  config.parameters.mode = LoopMode::closed;
  return config;
}

void check_demo_ranks(const cluster::Ranks& ranks, const sim::Preset& preset) {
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

/// Runs the loop, with the simulator as a child process for as long as it lasts. Returns the exit status.
int run_with_simulator(Controller& controller, const std::vector<std::string>& command, const OpticalDemo* optics) {
  std::optional<ChildProcess> simulator;
  const auto has_finished = [&] { return optics != nullptr && simulator->status() == done; };
  const auto check = [&] {
    // Ctrl-C reaches both processes, and may end the simulator first.
    const std::optional<int> status = simulator->status();
    if (status && !is_stop_requested() && !has_finished())
      throw Error(fmt::format("the simulator ended early, with status {}", *status));
  };
  // Before the mirrors go to their safe shapes: it would take those commands for answers to its frames.
  const auto end = [&] {
    if (!simulator) return;
    simulator->signal(SIGTERM);
    simulator->wait(optics != nullptr ? 60 : 2);  // It has images to write.
  };
  Report report = controller.run({[&] { simulator.emplace(command); }, check, end});
  if (simulator) {
    const std::string output = simulator->output();
    if (simulator->status() == bad_input) {
      tell(output.substr(0, output.find_last_not_of('\n') + 1));
      return bad_input;
    }
    if (!has_finished()) print(output);  // Else the report has its results.
  }
  if (optics != nullptr) report.strehl = optics->collect();
  return controller.conclude(report);
}

}  // namespace

int run_demo(const DemoOptions& options) {
  cluster::Ranks* ranks = join_ranks("demo");
  if (is_member(ranks))
    return serve_cameras(*ranks, load_closed({}, ranks), options.loop.engine, matrix_loader(options));
  const sim::Preset& preset = sim::find_preset(options.preset);
  if (ranks != nullptr) check_demo_ranks(*ranks, preset);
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

  std::filesystem::path config = folder.path() / sim::preset_config_name;
  std::optional<OpticalDemo> optics;
  if (options.has_optics) config = optics.emplace(loop, folder.path()).calibrate(options.network.seed);
  Controller controller(load_closed(config, ranks), loop, matrix_loader(options), ranks);

  // Without optics it has no frame limit: if the last frames are lost, only later ones can tell the controller of them.
  std::vector<std::string> command{"/proc/self/exe", "sim", config};
  std::ranges::copy(options.simulator_arguments, std::back_inserter(command));
  if (optics) std::ranges::copy(optics->simulator_arguments(options.network.loss == 0), std::back_inserter(command));
  if (!optics && controller.placement().is_dedicated()) command.emplace_back("--own-core");
  return run_with_simulator(controller, command, optics ? &*optics : nullptr);
}

}  // namespace tau0::simulation
