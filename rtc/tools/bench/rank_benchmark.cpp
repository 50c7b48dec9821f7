#include "rtc/tools/bench/rank_benchmark.hpp"

#include <future>

#include "kernels/cpu/cpu_engine.hpp"
#include "rtc/base/ranges.hpp"
#include "rtc/base/stop_signal.hpp"
#include "rtc/realtime/rings/frame_writer.hpp"
#include "rtc/server/controller/rank_resources.hpp"
#include "rtc/tools/bench/feeder.hpp"

namespace tau0::bench {
namespace {

constexpr std::size_t exchanges_in_a_block = 200;
constexpr std::size_t bytes_in_a_block = 16'000'000'000;

/// A ring that holds the workload's frames throughout. Each is published whole once the root has ended the one before.
class PreloadedSource final : public Source {
 public:
  PreloadedSource(const Sensor& sensor, cluster::Ranks& ranks)
      : memory_(FrameRing::bytes_for(sensor.frame_bytes())),
        ring_(memory_.bytes().data(), sensor.frame_bytes(), sensor.raw_rows()),
        writer_(ring_, 1) {
    for (std::uint32_t slot = 0; slot < frame_slots; ++slot)
      std::ranges::copy(ranks.expect(0, cluster::MessageType::rows).take<std::vector<std::byte>>(), ring_.pixels(slot));
  }

  void reset(const cluster::ShareLoop& loop) {
    loop_ = &loop;
    ring_.header() = {};
    writer_ = FrameWriter(ring_, 1);
    begun_ = 0;
  }
  void poll() noexcept override {
    if (loop_->frames_ended() != begun_) return;
    if (writer_.begin(begun_++, 0)) writer_.publish(ring_.frame_bytes(), 0);
  }
  [[nodiscard]] FrameRing ring() const noexcept override { return ring_; }
  [[nodiscard]] std::string_view timing_method() const noexcept override { return "by the root's word"; }

 private:
  Pages memory_;
  FrameRing ring_;
  FrameWriter writer_;
  const cluster::ShareLoop* loop_ = nullptr;
  std::uint32_t begun_ = 0;
};

class PreloadedSources final : public cluster::RankSources {
 public:
  PreloadedSources(const cluster::Share& share, cluster::Ranks& ranks) {
    for (const Sensor& sensor : share.system.sensors) cameras_.emplace_back(sensor, ranks);
  }

  std::vector<Source*> open(const cluster::ShareLoop& loop) override {
    for (PreloadedSource& camera : cameras_) camera.reset(loop);
    return mapped(cameras_, [](Source& camera) { return &camera; });
  }
  std::int64_t poll() override { return 10 * ns_per_ms; }

 private:
  std::deque<PreloadedSource> cameras_;
};

/// Of all ranks on this one's machine.
std::vector<unsigned> cpus_here(const RankResources& resources, unsigned rank) {
  std::vector<unsigned> cpus;
  for (const RankReport& other : resources.reports()) {
    if (other.host == resources.reports()[rank].host)
      cpus.insert(cpus.end(), other.engine_cpus.begin(), other.engine_cpus.end());
  }
  return cpus;
}

bool has_cores_enough(const RankResources& resources, unsigned rank) {
  std::vector<unsigned> cpus = cpus_here(resources, rank);
  std::ranges::sort(cpus);
  return std::ranges::adjacent_find(cpus) == cpus.end();
}

void run_member(cluster::Ranks& ranks, RankResources& resources, const Config& config) {
  cluster::Message first = ranks.expect(0, cluster::MessageType::update);
  first.take<std::uint64_t>();
  Parameters own = cluster::receive_parameters(ranks, first, resources.share(),
                                               resources.share().parameters_of(config.parameters, nullptr));
  PreloadedSources feed(resources.share(), ranks);
  resources.stage(std::move(own));
  resources.serve(feed, has_cores_enough(resources, ranks.rank()));
}

void distribute_workload(cluster::Ranks& ranks, RankResources& resources, const Workload& workload) {
  for (unsigned rank = 1; rank < ranks.size(); ++rank) {
    const cluster::Share& share = resources.shares()[rank];
    cluster::send_parameters(ranks, rank, share, workload.parameters, true, 0);
    for (const std::size_t sensor : share.sensors) {
      for (const auto& frames : workload.frames)
        ranks.send(rank, cluster::Message::of(cluster::MessageType::rows, frames[sensor]));
    }
  }
  resources.stage(
      resources.share().parameters_of(workload.parameters, resources.share().view_of(workload.parameters.matrix)));
}

/// The one process has the root's kind of engine: its GPU, or the cores of all the ranks on its machine.
Row run_root(cluster::Ranks& ranks, RankResources& resources, const System& system, const Workload& workload,
             const BenchOptions& options, std::size_t rounds) {
  distribute_workload(ranks, resources, workload);
  const bool is_on_gpu = resources.gpu() != nullptr;
  Placement all;
  all.reserve(is_on_gpu ? resources.placement().engine_cpus() : cpus_here(resources, 0), {});
  const std::unique_ptr<Engine> alone = is_on_gpu
                                            ? make_gpu_engine(system, open_gpu(), CudaMode::persistent)
                                            : make_cpu_engine(system, static_cast<unsigned>(all.engine_cpus().size()));
  const std::unique_ptr<Engine> together = resources.make_root_engine(system);
  for (Engine* engine : {alone.get(), together.get()}) engine->stage(workload.parameters);

  const std::size_t calls = options.frames.value_or(
      std::clamp<std::size_t>(bytes_in_a_block / (workload.matrix_bytes(Precision::f32) + 1), 4, 1000));
  Feeder feeder_alone(workload, *alone);
  Feeder feeder_together(workload, *together);
  Samples times_together;
  Samples times_alone;
  for (std::size_t round = 0; round < rounds; ++round) {
    if (is_stop_requested()) throw Error("interrupted");
    times_together.add(
        feeder_together.run({calls}, thread_plan(resources.placement(), has_cores_enough(resources, 0))));
    times_alone.add(feeder_alone.run({calls}, thread_plan(all, has_cores_enough(resources, 0))));
  }
  ranks.broadcast(cluster::Message());
  return {.preset = workload.name,
          .matrix = workload.matrix_name,
          .engine = together->info(),
          .precision = system.precision,
          .threads = static_cast<unsigned>(resources.placement().engine_cpus().size()),
          .frame = Spread::of(times_together.all),
          .error = std::max(feeder_together.error(), feeder_alone.error()),
          .matrix_bytes = workload.matrix_bytes(system.precision),
          .rounds = rounds,
          .ranks = ranks.size(),
          .one_process_us = median_of(times_alone.rounds),
          .frame_to_one_process = Ratio::of(times_together.rounds, times_alone.rounds)};
}

}  // namespace

Row measure_ranks(cluster::Ranks& ranks, const Config& config, const Workload* workload, const BenchOptions& options) {
  const std::size_t rounds = options.rounds.value_or(9);
  RankResources resources(ranks, config, options.engine, false);
  Row row;
  if (ranks.is_root()) {
    row = run_root(ranks, resources, config.system, *workload, options, rounds);
  } else {
    run_member(ranks, resources, config);
  }
  std::async(std::launch::async, [&] {
    resources.placement().bind_to_engine(0);
    time_exchange(ranks, config.system.actuator_count(), rounds, options.frames.value_or(exchanges_in_a_block),
                  has_cores_enough(resources, ranks.rank()), row);
  }).get();
  return row;
}

}  // namespace tau0::bench
