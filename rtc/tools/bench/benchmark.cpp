#include "rtc/tools/bench/benchmark.hpp"

#include <fmt/format.h>

#include <set>

#include "kernels/cpu/cpu_engine.hpp"
#include "rtc/base/console.hpp"
#include "rtc/base/exit_status.hpp"
#include "rtc/base/stop_signal.hpp"
#include "rtc/formats/arrays/output.hpp"
#include "rtc/formats/arrays/result_files.hpp"
#include "rtc/model/compressed_matrix.hpp"
#include "rtc/server/controller/this_rank.hpp"
#include "rtc/server/ranks/share.hpp"
#include "rtc/server/supervisor/host.hpp"
#include "rtc/tools/bench/rank_benchmark.hpp"
#include "rtc/tools/bench/systems.hpp"
#include "rtc/tools/bench/trial.hpp"
#include "sim/presets.hpp"

namespace tau0::bench {
namespace {

constexpr std::size_t large_matrix_bytes = std::size_t{1} << 30;
constexpr std::size_t least_loaded_bytes = std::size_t{10} << 20;
constexpr int timed_gain_changes = 8;
// How much of the matrix goes by in a block.
constexpr std::size_t cpu_block_bytes = 2'000'000'000;
constexpr std::size_t gpu_block_bytes = 200'000'000'000;

/// Compressing is left out where it would only repeat the row of f16, unless it is asked for.
std::vector<Precision> precisions_of(const BenchOptions& options, bool may_compress = false) {
  if (!options.precision.empty()) return {kind_named<Precision>(precision_names, options.precision)};
  if (may_compress) return {Precision::f32, Precision::f16, Precision::compressed};
  return {Precision::f32, Precision::f16};
}

/// The file is written anew each time, so that a run that is cut short leaves what it had.
void save_rows(const std::vector<Row>& rows, const BenchOptions& options) {
  if (options.json) write_text(*options.json, to_json(rows, describe_host({}).processor));
}

using EngineMaker = std::function<std::shared_ptr<Engine>(const System&)>;

class LocalBenchmark {
 public:
  explicit LocalBenchmark(const BenchOptions& options) : options_(options) {
    if (const auto gpu = choose_gpu(options.engine, false)) gpu_address_ = gpu->device().pci_address;
    placement_.emplace(Neighbours{gpu_address_.value_or("")});
  }

  void measure(const Workload& workload) {
    modal_.reset();
    if (options_.modes) modal_ = workload.with_modes(*options_.modes);
    variants_ = workload.with_each_plugin();
    if (options_.engine.engine == "cuda" && !variants_.empty())
      throw InputError(workload.name + ": plug-ins run in the CPU engine only", "use --engine cpu");
    if (options_.has_predictor) variants_.push_back(workload.with_predictor());
    if (options_.has_predictor && modal_) variants_.push_back(modal_->with_predictor());
    if (options_.engine.engine != "cuda") {
      for (const unsigned threads : thread_counts(workload)) on_cpu(workload, threads);
    }
    if (gpu_address_) on_gpu(workload);
  }

  [[nodiscard]] const std::vector<Row>& rows() const noexcept { return rows_; }

 private:
  [[nodiscard]] std::set<unsigned> thread_counts(const Workload& workload) const {
    if (options_.engine.threads > 0) return {options_.engine.threads};
    return {1, std::min(2U, placement_->core_count()),
            placement_->default_threads(workload.matrix_bytes(Precision::f32))};
  }

  Trial plan(const Workload& workload, unsigned threads, std::size_t block_bytes, std::size_t most_calls) {
    placement_->reserve(threads);
    placement_->prefer_engine_memory();
    const std::size_t bytes = workload.matrix_bytes(Precision::f32);
    return {.rounds = options_.rounds.value_or(bytes > large_matrix_bytes ? 5 : 15),
            .calls = options_.frames.value_or(std::clamp<std::size_t>(block_bytes / bytes, 3, most_calls)),
            .threads = thread_plan(*placement_, threads <= placement_->core_count()),
            .between_blocks =
                [this] {
                  if (is_stop_requested()) throw Error("interrupted");
                  placement_->bind_to_first_cpu();
                },
            .on_progress =
                [this](std::vector<Row> rows) {
                  rows.insert(rows.begin(), rows_.begin(), rows_.end());
                  save_rows(rows, options_);
                }};
  }

  static void add(std::vector<Candidate>& candidates, const Workload& workload, const std::shared_ptr<Engine>& engine,
                  Row row, const Route& route = {}) {
    row.preset = workload.name;
    row.matrix = workload.matrix_name;
    row.engine = engine->info();
    row.modes = workload.system.modes;
    const auto compressed = engine->compressed();
    row.matrix_bytes = compressed ? compressed->bytes(workload.system) : workload.matrix_bytes(row.precision);
    if (compressed) row.form = compressed->form();
    row.tolerance = workload.system.tolerance;
    candidates.push_back({row, engine, std::make_unique<Feeder>(workload, *engine, route)});
  }

  /// Like the candidate `integrator`, but with pseudo open-loop control (POLC).
  static void add_pseudo_open(std::vector<Candidate>& candidates, const Workload& workload,
                              const std::shared_ptr<Engine>& engine, std::size_t integrator) {
    engine->stage(workload.pseudo_open());
    Row row = candidates[integrator].row;
    row.is_pseudo_open = true;
    row.loading = {};
    add(candidates, workload, engine, row);
    candidates.back().integrator = integrator;
  }

  /// Likewise with the predictor, and on the CPU with each plug-in.
  void add_variants(std::vector<Candidate>& candidates, std::size_t integrator, const EngineMaker& make_engine) const {
    for (const Workload& variant : variants_) {
      Row row = candidates[integrator].row;
      System system = variant.system;
      if (system.modes != row.modes || !(system.plugins.empty() || row.mode.empty())) continue;
      row.has_predictor = variant.parameters.predictor.is_on();
      row.plugin = system.plugins.empty() ? "" : system.plugins.front().name;
      row.loading = {};
      row.gain_change_us = NAN;
      system.precision = row.precision;
      const std::shared_ptr<Engine> engine = make_engine(system);
      engine->stage(variant.parameters);
      add(candidates, variant, engine, row);
      candidates.back().integrator = integrator;
    }
  }

  /// Likewise with modal control, if that is asked for: without modal limits, and with some that are out of reach.
  void add_modal(std::vector<Candidate>& candidates, std::size_t integrator, const EngineMaker& make_engine) const {
    for (const bool has_limits : {false, true}) {
      if (!modal_) return;
      Row row = candidates[integrator].row;
      row.has_modal_limits = has_limits;
      row.loading = {};
      row.form.clear();
      System system = modal_->system;
      system.precision = row.precision;
      const std::shared_ptr<Engine> engine = make_engine(system);
      Parameters set = modal_->parameters;
      if (has_limits) set.modal.limit.assign(system.modes, 1e30F);
      std::vector<double> times_us;
      for (int change = has_limits ? 0 : timed_gain_changes; change >= 0; --change) {  // Down to the workload's own.
        set.modal.gain.assign(system.modes, static_cast<float>(1 + change));
        const std::int64_t start_ns = now_ns();
        engine->stage(set);
        times_us.push_back(us_since(start_ns));
      }
      if (!has_limits) row.gain_change_us = median_of(times_us);
      add(candidates, *modal_, engine, row);
      candidates.back().integrator = integrator;
      if (!has_limits) add_variants(candidates, candidates.size() - 1, make_engine);
    }
  }

  void on_cpu(const Workload& workload, unsigned threads) {
    const Trial trial = plan(workload, threads, cpu_block_bytes, 2000);
    const std::size_t bytes = workload.matrix_bytes(Precision::f32);
    std::vector<Candidate> candidates;
    const bool may_compress = workload.system.precision == Precision::compressed ||
                              (workload.matrix_name != random_matrix_name && bytes > least_loaded_bytes);
    for (const Precision precision : precisions_of(options_, may_compress)) {
      Row row{.precision = precision, .threads = threads};
      if (threads == 1 && precision != Precision::compressed && bytes > least_loaded_bytes &&
          bytes < large_matrix_bytes)
        row.loading = time_loading(workload, precision, std::min<std::size_t>(trial.rounds, 7));
      System system = workload.system;
      system.precision = precision;
      const std::shared_ptr<Engine> engine = make_cpu_engine(system, threads);
      engine->stage(workload.parameters);
      const std::size_t integrator = candidates.size();
      add(candidates, workload, engine, row);
      if (options_.has_pseudo_open_loop)
        add_pseudo_open(candidates, workload, make_cpu_engine(system, threads), integrator);
      const auto make_engine = [&](const System& other) { return make_cpu_engine(other, threads); };
      add_variants(candidates, integrator, make_engine);
      add_modal(candidates, integrator, make_engine);
    }
    keep(run_trial(trial, candidates, *make_cpu_baselines(workload, *placement_, trial.calls)));
  }

  /// A persistent kernel, whose `gpu` is given, has several. The other modes have only the first.
  void add_routes(std::vector<Candidate>& candidates, const Workload& workload, const std::shared_ptr<Engine>& engine,
                  Row row, gpu::Runtime* gpu) const {
    for (const bool is_ring_on_gpu : {false, true}) {
      if (is_ring_on_gpu &&
          std::ranges::any_of(workload.system.sensors, [](const Sensor& sensor) { return sensor.readout.has_value(); }))
        return;
      for (const Doorbell doorbell : {Doorbell::cpu, Doorbell::kernel, Doorbell::slot}) {
        row.ring = is_ring_on_gpu ? "gpu (stand-in for a card)" : "host";
        row.doorbell = doorbell_names.at(static_cast<std::size_t>(doorbell));
        add(candidates, workload, engine, row, {gpu, is_ring_on_gpu, doorbell});
        if (gpu == nullptr) return;
        if (!options_.has_evict_first) continue;
        add(candidates, workload, engine, row, {gpu, is_ring_on_gpu, doorbell, true});
        candidates.back().row.evicts_first = true;
        candidates.back().integrator = candidates.size() - 2;
      }
    }
  }

  void on_gpu(const Workload& workload) {
    const Trial trial = plan(workload, 1, gpu_block_bytes, 400);
    for (const Precision precision : precisions_of(options_, workload.system.precision == Precision::compressed)) {
      System system = workload.system;
      system.precision = precision;
      std::vector<Candidate> candidates;
      for (const CudaMode mode : {CudaMode::persistent, CudaMode::launch, CudaMode::graph}) {
        if (!options_.engine.cuda_mode.empty() && options_.engine.cuda_mode != name_of(mode)) continue;
        // The other modes multiply a compressed matrix out, and would only repeat their rows of f32.
        if (options_.engine.cuda_mode.empty() && precision == Precision::compressed && mode != CudaMode::persistent)
          continue;
        std::unique_ptr<gpu::Runtime> runtime = open_gpu();
        gpu::Runtime* gpu = runtime.get();
        const std::shared_ptr<Engine> engine = make_gpu_engine(system, std::move(runtime), mode);
        engine->stage(workload.parameters);
        const std::size_t integrator = candidates.size();
        add_routes(candidates, workload, engine, {.precision = precision, .mode = std::string(name_of(mode))},
                   mode == CudaMode::persistent ? gpu : nullptr);
        const auto make_engine = [&](const System& other) { return make_gpu_engine(other, open_gpu(), mode); };
        add_variants(candidates, integrator, make_engine);
        add_modal(candidates, integrator, make_engine);
        if (!options_.has_pseudo_open_loop) continue;
        System with_polc = system;
        with_polc.allows_polc = true;
        add_pseudo_open(candidates, workload, make_gpu_engine(with_polc, open_gpu(), mode), integrator);
      }
      keep(run_trial(trial, candidates, *make_gpu_baselines(workload, open_gpu())));
    }
  }

  void keep(const std::vector<Row>& rows) {
    print(to_table(rows) + "\n");
    rows_.insert(rows_.end(), rows.begin(), rows.end());
    save_rows(rows_, options_);
  }

  const BenchOptions& options_;
  std::optional<std::string> gpu_address_;
  std::optional<Placement> placement_;
  std::optional<Workload> modal_;
  std::vector<Workload> variants_;  ///< Of the workload or the modal one, with a plug-in or the predictor.
  std::vector<Row> rows_;
};

std::vector<Row> measure_in_one_process(const std::vector<std::string>& names, const BenchOptions& options) {
  LocalBenchmark bench(options);
  catch_stop_signals();
  for (const std::string& name : names) {
    try {
      bench.measure(make_workload(name, options.matrix));
    } catch (const InputError& error) {
      if (!options.presets.empty()) throw;
      tell(fmt::format("skipped {}: {}", name, error.what()));
    }
  }
  return bench.rows();
}

std::vector<Row> measure_on_ranks(cluster::Ranks& ranks, const std::vector<std::string>& names,
                                  const BenchOptions& options) {
  if (options.has_pseudo_open_loop) throw InputError("--pseudo-open-loop is for a benchmark without mpirun");
  if (options.has_predictor) throw InputError("--predictor is for a benchmark without mpirun");
  if (options.has_evict_first) throw InputError("--evict-first is for a benchmark without mpirun");
  if (options.modes) throw InputError("--modes is for a benchmark without mpirun");
  std::vector<Row> rows;
  for (const std::string& name : names) {
    if (names_config(name)) throw InputError(name + ": a configuration is for a benchmark without mpirun");
    if (options.presets.empty() && sim::find_preset(name).sensors < ranks.size() && name != names.back()) continue;
    Config config = config_of(name);
    cluster::share_out(config, ranks.size());  // To refuse it at once.
    const std::optional<Workload> workload =
        ranks.is_root() ? std::optional(make_workload(name, options.matrix)) : std::nullopt;
    config.system.frame_timeout = std::chrono::hours(1);
    for (const Precision precision : precisions_of(options)) {
      config.system.precision = precision;
      const Row row = measure_ranks(ranks, config, workload ? &*workload : nullptr, options);
      if (!ranks.is_root()) continue;
      print(to_ranks_table(rows.emplace_back(row)) + "\n");
      save_rows(rows, options);
    }
  }
  return rows;
}

}  // namespace

int run_benchmark(const BenchOptions& options) {
  cluster::Ranks* ranks = join_ranks("bench");
  const std::vector<std::string> names = checked_names(options.presets, options.matrix);
  std::optional<ResultFiles> file;
  if (options.json && !is_member(ranks)) {
    with_context("--json", [&] {
      if (std::filesystem::is_directory(*options.json))
        throw InputError(*options.json + " is a folder, but needs to be a file");
      file.emplace(*options.json, FileKind{"a result of tau0 bench", R"("sgemv_us":)"});
      prepare_folder(std::filesystem::absolute(*options.json).parent_path());
    });
  }
  std::vector<Row> rows;
  const auto measure_all = [&] {
    rows = ranks != nullptr ? measure_on_ranks(*ranks, names, options) : measure_in_one_process(names, options);
  };
  file ? file->replace(measure_all) : measure_all();
  if (!std::ranges::all_of(rows, &Row::is_right))
    throw Error("some commands differ from the reference engine's: see WRONG above");
  return done;
}

}  // namespace tau0::bench
