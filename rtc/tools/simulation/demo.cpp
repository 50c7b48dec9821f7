#include "rtc/tools/simulation/demo.hpp"

#include <fmt/format.h>

#include <csignal>

#include "rtc/base/child_process.hpp"
#include "rtc/base/console.hpp"
#include "rtc/base/exit_status.hpp"
#include "rtc/base/memory_check.hpp"
#include "rtc/base/stop_signal.hpp"
#include "rtc/formats/arrays/output.hpp"
#include "rtc/formats/config/json_node.hpp"
#include "rtc/server/controller/this_rank.hpp"
#include "rtc/tools/analysis/loop.hpp"
#include "rtc/tools/simulation/simulation.hpp"
#include "sim/optics/science_files.hpp"
#include "sim/preset_files.hpp"
#include "sim/preset_matrix.hpp"
#include "sim/preset_optics.hpp"

namespace tau0::simulation {
namespace {

constexpr double default_seconds = 5;
constexpr double optical_seconds = 2;
constexpr const char* science_folder = "science";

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
    return options.has_optics ? load_matrix(config, MatrixStorage::in_memory, columns)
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

/// This program as a child, which is given the time to remove its shared memory.
class ChildCommand : public ChildProcess {
 public:
  explicit ChildCommand(std::vector<std::string> arguments) : ChildProcess(with_program(std::move(arguments))) {}
  ~ChildCommand() {
    signal(SIGTERM);
    wait(30);
  }

  void require_running(const char* name) {
    const std::optional<int> ending = status();
    if (is_stop_requested()) throw Error("interrupted before the loop started");
    if (ending) throw Error(fmt::format("the {} ended early, with status {}:\n{}", name, *ending, output()));
  }

 private:
  static std::vector<std::string> with_program(std::vector<std::string> arguments) {
    arguments.insert(arguments.begin(), "/proc/self/exe");
    return arguments;
  }
};

std::string wait_for_address(ChildCommand& controller) {
  const std::string_view prefix = "control at http://";
  for (;; nap_ns(5 * ns_per_ms)) {
    controller.require_running("controller");
    const std::string output = controller.output();
    const std::size_t first = output.find(prefix);
    const std::size_t end = first == std::string::npos ? first : output.find('/', first + prefix.size());
    if (end != std::string::npos) return output.substr(first + prefix.size(), end - first - prefix.size());
  }
}

std::string switch_command(const char* light, const std::string& file) {
  std::string quoted;
  for (const char letter : file) quoted += letter == '\'' ? std::string("'\\''") : std::string(1, letter);
  return fmt::format("echo {} > '{}'", light, quoted);
}

void copy_whole(const std::filesystem::path& from, const std::filesystem::path& to) {
  PendingFile pending(to);
  std::error_code failure;
  copy_file(from, pending.path(), failure);
  if (failure) throw Error(fmt::format("cannot write {}: {}", to.string(), failure.message()));
  pending.commit();
}

/// What `tau0 demo --optics` adds to a demo: the calibration before the run, and the Strehl ratio after it.
class OpticalDemo {
 public:
  /// The folder has a preset with optics, and takes all that the demo makes. The options must outlive it.
  OpticalDemo(const LoopOptions& options, std::filesystem::path folder)
      : options_(options), folder_(std::move(folder)) {
    if (options.check) throw InputError("--check judges latency, which a run with --optics does not measure");
    Config config = load_config(folder_ / sim::preset_config_name, Role::controller);
    images_ = sim::science_file_names(load_optics(folder_ / sim::preset_optics_name, config.system));
    std::erase(images_, sim::strehl_name);
    for (const std::string& name : images_) {
      if (options.out)
        with_context("--out", [&] { refuse_to_replace(std::filesystem::path(*options.out) / name, {}); });
    }
    for (const char* name : {sim::preset_grid_name, analysis::kept_optics_name, analysis::kept_interaction_name}) {
      if (const auto file = std::filesystem::path(options.recording.record.value_or("")) / name;
          options.recording.record && exists(file))
        throw InputError(fmt::format("--record: {} exists already", file.string()), "pick another folder");
    }
    // So that a wrong option is refused now, and not after the calibration.
    const Controller trial(std::move(config), options,
                           [](const Config& loaded, const Columns&) { return load_matrix(loaded); });
  }

  [[nodiscard]] const std::vector<std::string>& images() const noexcept { return images_; }

  /// As a user would, with `tau0 run`, `sim` and `calibrate all`. Returns the configuration that uses the results.
  [[nodiscard]] std::filesystem::path calibrate(std::uint64_t seed) const {
    const std::string config = folder_ / sim::preset_config_name;
    const std::string optics = folder_ / sim::preset_optics_name;
    const std::string light = folder_ / "light";
    const std::filesystem::path results = folder_ / "calibration";
    write_text(light, "off");
    ChildCommand controller({"run", config, "--engine=cpu", "--threads=1", "--control=127.0.0.1:0"});
    const std::string address = wait_for_address(controller);
    ChildCommand simulator(
        {"sim", config, "--optics", optics, "--light-switch", light, fmt::format("--seed={}", seed)});
    print("calibrating with the simulator's lamp\n");
    ChildCommand calibration({"calibrate", "all", config, "--at", address, "--optics", optics, "--out", results,
                              "--light-off", switch_command("off", light), "--lamp-on", switch_command("lamp", light)});
    std::optional<int> status;
    for (std::size_t shown = 0; !status;) {
      status = calibration.wait(0.05);
      const std::string output = calibration.output();
      const std::size_t end = output.rfind('\n') + 1;
      while (shown < end) {
        const std::string line = output.substr(shown, output.find('\n', shown) + 1 - shown);
        shown += line.size();
        if (line.find(results) == std::string::npos) print(line);  // Those files go with the demo.
      }
      controller.require_running("controller");
      simulator.require_running("simulator");
    }
    if (*status != done) throw Error(fmt::format("the calibration failed, with status {}", *status));
    print("\nclosing the loop on the sky\n");
    return results / sim::preset_config_name;
  }

  /// For the simulator of the closed loop. On a lossless link, the exposure ends with the loop's last frame.
  [[nodiscard]] std::vector<std::string> simulator_arguments(bool is_lossless) const {
    std::vector<std::string> arguments{"--optics", folder_ / sim::preset_optics_name, "--out", folder_ / science_folder,
                                       fmt::format("--settle-frames={}", default_settle_frames(options_.frames))};
    if (options_.frames && is_lossless) arguments.push_back(fmt::format("--frames={}", *options_.frames));
    return arguments;
  }

  /// Once that has ended. It copies the star's images to the demo's output. Nothing if the run was too short.
  [[nodiscard]] std::optional<StrehlReport> collect() const {
    if (options_.recording.record) {
      const std::filesystem::path recording = *options_.recording.record;
      copy_whole(folder_ / sim::preset_grid_name, recording / sim::preset_grid_name);
      copy_whole(folder_ / sim::preset_optics_name, recording / analysis::kept_optics_name);
      copy_whole(folder_ / "calibration" / analysis::kept_interaction_name,
                 recording / analysis::kept_interaction_name);
    }
    const std::filesystem::path science = folder_ / science_folder;
    if (!exists(science / sim::strehl_name)) return std::nullopt;
    const JsonNode root = JsonNode::parse_file(science / sim::strehl_name);
    StrehlReport strehl{.wavelength_nm = root.at("wavelength_nm").number(),
                        .frames = static_cast<std::uint64_t>(root.at("frames").number()),
                        .open = root.at("open").number(),
                        .closed = root.at("closed").number()};
    for (const JsonNode& entry : root.at("map").items(1, SIZE_MAX)) {
      const auto direction = entry.at("direction_arcsec").items(2, 2);
      strehl.map.push_back({direction[0].number(), direction[1].number(), entry.at("closed").number()});
    }
    if (!options_.out) return strehl;
    for (const std::string& name : images_) copy_whole(science / name, std::filesystem::path(*options_.out) / name);
    strehl.images = images_;
    return strehl;
  }

 private:
  const LoopOptions& options_;
  std::filesystem::path folder_;
  std::vector<std::string> images_;
};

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
  const auto add_strehl = [&](Report& report) {
    if (optics != nullptr) report.strehl = optics->collect();
  };
  const Report report = controller.run({[&] { simulator.emplace(command); }, check, end, add_strehl});
  if (simulator) {
    const std::string output = simulator->output();
    if (simulator->status() == bad_input) {
      tell(output.substr(0, output.find_last_not_of('\n') + 1));
      return bad_input;
    }
    if (!has_finished()) print(output);  // Else the report has its results.
  }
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
                     kind_named<Precision>(precision_names, options.precision), options.has_optics, true},
                    folder.path());
  LoopOptions loop = options.loop;
  loop.rebuild_obstacle = "a demo keeps its preset's";
  if (!loop.frames && !loop.control)
    loop.frames = static_cast<std::uint64_t>((options.has_optics ? optical_seconds : default_seconds) * preset.rate_hz);

  std::filesystem::path config = folder.path() / sim::preset_config_name;
  std::optional<OpticalDemo> optics;
  if (options.has_optics) config = optics.emplace(loop, folder.path()).calibrate(options.network.seed);
  if (optics) loop.images = optics->images();
  Controller controller(load_closed(config, ranks), loop, matrix_loader(options), ranks);

  // Without optics it has no frame limit: if the last frames are lost, only later ones can tell the controller of them.
  std::vector<std::string> command{"/proc/self/exe", "sim", config};
  std::ranges::copy(options.simulator_arguments, std::back_inserter(command));
  if (optics) std::ranges::copy(optics->simulator_arguments(options.network.loss == 0), std::back_inserter(command));
  if (!optics && controller.placement().is_dedicated()) command.emplace_back("--own-core");
  return run_with_simulator(controller, command, optics ? &*optics : nullptr);
}

}  // namespace tau0::simulation
