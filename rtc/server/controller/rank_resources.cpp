#include "rtc/server/controller/rank_resources.hpp"

#include <fmt/format.h>

#include "rtc/base/console.hpp"
#include "rtc/base/exit_status.hpp"
#include "rtc/base/memory_check.hpp"
#include "rtc/base/ranges.hpp"
#include "rtc/base/stop_signal.hpp"
#include "rtc/formats/arrays/input_file.hpp"
#include "rtc/model/derived/derive.hpp"
#include "rtc/server/controller/transports.hpp"
#include "rtc/server/ranks/resource_assignment.hpp"
#include "rtc/server/supervisor/host.hpp"

namespace tau0 {
namespace {

using cluster::Message;
using cluster::MessageType;

class CameraSources final : public cluster::RankSources {
 public:
  CameraSources(const Config& config, const RankResources& resources) : config_(config), resources_(resources) {}

  std::vector<Source*> open(const cluster::ShareLoop& /*loop*/) override {
    sources_ = open_sources(config_, resources_.gpu(), resources_.share().sensors);
    return pointers_to(sources_);
  }
  void start() override {
    lock_memory();
    for (std::size_t s = 0; s < sources_.size(); ++s) with_context(endpoint(s).where, [&] { sources_[s]->start(); });
  }
  std::int64_t poll() override {
    for (std::size_t s = 0; s < sources_.size(); ++s) {
      for (const std::string& line : sources_[s]->take_notices()) tell(endpoint(s).address + ": " + line);
      const std::string alarm = sources_[s]->alarm();
      if (!alarm.empty() && !has_alarm_[s]) tell("alarm: " + endpoint(s).address + ": " + alarm);
      has_alarm_[s] = !alarm.empty();
    }
    return 2 * ns_per_ms;
  }
  void close() override { sources_.clear(); }

 private:
  [[nodiscard]] const Endpoint& endpoint(std::size_t s) const { return config_.sources[resources_.share().sensors[s]]; }

  std::array<bool, max_sensors> has_alarm_{};
  const Config& config_;
  const RankResources& resources_;
  std::vector<std::unique_ptr<Source>> sources_;
};

}  // namespace

RankResources::RankResources(cluster::Ranks& ranks, const Config& config, const EngineOptions& options,
                             bool has_cameras)
    : ranks_(ranks), shares_(cluster::share_out(config, ranks.size())) {
  const System& system = share().system;
  require_memory(static_cast<double>(system.actuator_count() * system.slope_count() * size_of(system.precision)),
                 fmt::format("{}: reconstructor.matrix: a share of {} actuators × {} slopes", config.path.string(),
                             system.actuator_count(), system.slope_count()),
                 R"(use more ranks, on more machines; "precision": "f16" needs half as much)");
  Neighbours neighbours;
  if (has_cameras) neighbours.network_interfaces = network_interfaces(config, share().sensors);
  const std::string assigned = cluster::assign_gpu(ranks, neighbours.network_interfaces, options.engine != "cpu");
  placed_ = make_engine(system, options, neighbours, [&](Placement& placement, unsigned threads) {
    cluster::assign_cores(ranks, placement, threads, options.threads == 0);
  });
  // Two persistent kernels on one GPU would take turns of milliseconds.
  if (!assigned.empty() && !placed_.gpu_pci_address.empty() &&
      lower_case(placed_.gpu_pci_address) != lower_case(assigned)) {
    throw InputError(fmt::format("this rank was to have the GPU at {}, but CUDA gave it the one at {}", assigned,
                                 placed_.gpu_pci_address),
                     "MPI has started CUDA too early; give each rank its own CUDA_VISIBLE_DEVICES");
  }
}

void RankResources::stage(Parameters own) {
  parameters_ = std::move(own);
  placed_.engine->stage(parameters_);
  const auto [name, detail, variant] = placed_.engine->info();
  for (Message& message :
       ranks_.gather(Message::of(MessageType::set_up, name, detail, variant, placement().engine_cpus()))) {
    const auto rank = static_cast<unsigned>(reports_.size());
    RankReport& report = reports_.emplace_back();
    message.read(report.engine.name, report.engine.detail, report.engine.variant, report.engine_cpus);
    report.host = ranks_.host_of(rank);
    report.sensors = shares_[rank].sensors;
    report.has_root_clock = ranks_.has_root_clock(rank);
  }
}

void RankResources::load(Config& config, const MatrixLoader& loader, bool needs_whole) {
  Parameters& whole = config.parameters;
  Parameters own = share().parameters_of(whole, nullptr);
  const bool moves_references = has_ncpa(whole);
  if (!ranks_.is_root()) {
    whole = {.mode = whole.mode};
  } else if (needs_whole || moves_references || whole.pseudo_open_loop.interaction || whole.predictor.interaction) {
    whole.matrix = loader(config, {});
    own.matrix = share().view_of(whole.matrix);
  } else {
    const auto refuse = [](std::size_t, std::span<float>) { throw Error("the matrix is with the ranks"); };
    whole.matrix =
        std::make_shared<Matrix>(config.system.output_count(), config.system.slope_count(), Matrix::RowReader(refuse));
  }
  if (!own.matrix) own.matrix = loader(config, share().slopes);
  if (ranks_.is_root()) derive_arrays(config.system, whole);
  if (moves_references) {
    auto message =
        cluster::Message::of(cluster::MessageType::set_up, mapped(whole.sensors, &SensorCalibration::ncpa_slopes));
    const auto slopes = ranks_.broadcast(std::move(message)).take<std::vector<std::vector<float>>>();
    for (std::size_t s = 0; s < own.sensors.size(); ++s) own.sensors[s].ncpa_slopes = slopes.at(share().sensors[s]);
  }
  stage(std::move(own));
}

std::unique_ptr<cluster::ClusterEngine> RankResources::make_root_engine(const System& whole) {
  return std::make_unique<cluster::ClusterEngine>(ranks_, whole, shares_, std::move(placed_.engine),
                                                  std::exchange(parameters_, {}).matrix);
}

void RankResources::serve(cluster::RankSources& cameras, bool is_dedicated) {
  ThreadPlan threads = thread_plan(placement(), is_dedicated);
  threads.enter = [&, is_throttled = is_real_time_throttled()](unsigned thread) {
    placement().bind_to_engine(thread);
    if (is_dedicated && placement().is_dedicated()) raise_priority(is_throttled);
  };
  cluster::serve(ranks_, share(), *placed_.engine, std::move(parameters_), threads, cameras);
}

int serve_cameras(cluster::Ranks& ranks, Config config, const EngineOptions& options, const MatrixLoader& loader) {
  RankResources resources(ranks, config, options, true);
  resources.load(config, loader, false);
  catch_stop_signals();
  resources.placement().bind_to_others();
  CameraSources feed(config, resources);
  resources.serve(feed, resources.placement().is_dedicated() && !config.is_lock_step);
  return done;
}

}  // namespace tau0
