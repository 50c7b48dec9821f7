#include "rtc/tools/simulation/optical_demo.hpp"

#include <fmt/core.h>

#include <csignal>

#include "rtc/base/child_process.hpp"
#include "rtc/base/clock.hpp"
#include "rtc/base/console.hpp"
#include "rtc/base/error.hpp"
#include "rtc/base/exit_status.hpp"
#include "rtc/base/stop_signal.hpp"
#include "rtc/formats/arrays/output.hpp"
#include "rtc/formats/config/json_node.hpp"
#include "rtc/tools/analysis/loop.hpp"
#include "rtc/tools/simulation/simulation.hpp"
#include "sim/optics/science_files.hpp"
#include "sim/preset_files.hpp"
#include "sim/preset_optics.hpp"

namespace tau0::simulation {
namespace {

constexpr const char* science_folder = "science";

/// This program as a child, which is given the time to remove its shared memory.
class ChildCommand : public ChildProcess {
 public:
  explicit ChildCommand(std::vector<std::string> arguments) : ChildProcess(with_program(std::move(arguments))) {}
  ChildCommand(const ChildCommand&) = delete;
  ChildCommand& operator=(const ChildCommand&) = delete;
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

}  // namespace

OpticalDemo::OpticalDemo(const LoopOptions& options, std::filesystem::path folder)
    : options_(options), folder_(std::move(folder)) {
  if (options.check) throw InputError("--check judges latency, which a run with --optics does not measure");
  Config config = load_config(folder_ / sim::preset_config_name, Role::controller);
  images_ = sim::science_file_names(load_optics(folder_ / sim::preset_optics_name, config.system));
  std::erase(images_, sim::strehl_name);
  for (const std::string& name : images_) {
    if (options.out) with_context("--out", [&] { refuse_to_replace(std::filesystem::path(*options.out) / name, {}); });
  }
  // So that a wrong option is refused now, and not after the calibration.
  const Controller trial(std::move(config), options,
                         [](const Config& loaded, const Columns&) { return load_matrix(loaded); });
}

std::filesystem::path OpticalDemo::calibrate(std::uint64_t seed) const {
  const std::string config = folder_ / sim::preset_config_name;
  const std::string optics = folder_ / sim::preset_optics_name;
  const std::string light = folder_ / "light";
  const std::filesystem::path results = folder_ / "calibration";
  write_text(light, "off");
  ChildCommand controller({"run", config, "--engine=cpu", "--threads=1", "--control=127.0.0.1:0"});
  const std::string address = wait_for_address(controller);
  ChildCommand simulator({"sim", config, "--optics", optics, "--light-switch", light, fmt::format("--seed={}", seed)});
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

std::vector<std::string> OpticalDemo::simulator_arguments(bool is_lossless) const {
  std::vector<std::string> arguments{"--optics", folder_ / sim::preset_optics_name, "--out", folder_ / science_folder,
                                     fmt::format("--settle-frames={}", default_settle_frames(options_.frames))};
  if (options_.frames && is_lossless) arguments.push_back(fmt::format("--frames={}", *options_.frames));
  return arguments;
}

std::optional<StrehlReport> OpticalDemo::collect() const {
  if (options_.record) {
    const std::filesystem::path recording = *options_.record;
    copy_whole(folder_ / sim::preset_grid_name, recording / sim::preset_grid_name);
    copy_whole(folder_ / sim::preset_optics_name, recording / analysis::kept_optics_name);
    copy_whole(folder_ / "calibration" / analysis::kept_interaction_name, recording / analysis::kept_interaction_name);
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

}  // namespace tau0::simulation
