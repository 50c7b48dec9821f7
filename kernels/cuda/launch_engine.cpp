// The CUDA engine's `launch` and `graph` modes. A host thread waits for a whole frame, copies it in, launches its steps
// and copies the command out. They are what the persistent kernel is measured against.
#include <algorithm>
#include <cstring>

#include "kernels/cuda/cuda_engine.hpp"
#include "kernels/cuda/device_model.hpp"
#include "rtc/base/error.hpp"
#include "rtc/realtime/loop/host_processor.hpp"

namespace tau0 {
namespace {

constexpr BandPolicy whole_frames{.smallest_share = 1, .largest_share = 1, .max_columns = UINT32_MAX};

/// Here a "bank" is one of the four pairs of tables and matrix.
constexpr std::uint32_t both_banks(std::uint32_t tables, std::uint32_t matrix) noexcept {
  return matrix * 2 + tables;
}

/// The work of a frame, in the GPU's terms. Its results come back into `downloaded_`: the verdict, the command, the
/// slopes.
class Pipeline {
 public:
  Pipeline(gpu::Runtime& runtime, const System& system)
      : model(runtime, system, whole_frames),
        runtime_(runtime),
        system_(system),
        slopes_at_(command_at + system.actuator_count() * sizeof(float)),
        downloaded_(slopes_at_ + 2 * (system.slope_count() + system.modes + system.output_count()) * sizeof(float)),
        results_(gpu::zeros_on<std::byte>(runtime, downloaded_.bytes().size())),
        zeros_(gpu::zeros_on<std::byte>(runtime, system.actuator_count() * sizeof(float))) {
    for (const Sensor& sensor : system.sensors)
      pixels_.push_back(gpu::zeros_on<std::byte>(runtime, sensor.frame_bytes()));
    arguments_ = {
        .precision = model.precision,
        .workspace = model.workspace,
        .bands = model.bands,
        .filtered = model.plan.slow_columns > 0 ? gpu::zeros_on<float>(runtime, model.plan.slow_columns) : nullptr,
        .inputs = gpu::zeros_on<SensorInputs>(runtime, 1),
        .pixels = gpu::copy_to(runtime, pixels_),
        .row_chunks = model.row_chunks,
        .outputs = model.plan.outputs,
        .sums = gpu::zeros_on<float>(runtime, system.sensors.size() * model.plan.outputs),
        .verdict = reinterpret_cast<Verdict*>(results_),
        .command = reinterpret_cast<float*>(results_ + command_at),
        .slopes = reinterpret_cast<float*>(results_ + slopes_at_),
        .modal = model.modal,
        .coefficients = reinterpret_cast<float*>(results_ + slopes_at_) + 2 * system.slope_count()};
    renew_queue();
  }

  /// Without any graph.
  void renew_queue() {
    queue = runtime_.make_queue(model.precision == Precision::f32);  // cuBLAS would want the slopes in f16 too.
    has_blas_ = !queue->blas().empty();
  }

  void map(std::span<const SensorPort> ports) {
    for (const SensorPort& port : ports) runtime_.map(port.ring.memory());
    runtime_.map(downloaded_.bytes());
    arguments_.frame_parameters = reinterpret_cast<const FrameParameters*>(runtime_.map(frame_parameters_.bytes()));
    set_frame_parameters({});
    runtime_.map(inputs_.bytes());
    ports_ = ports;
  }

  /// No graph can have this, since the frame's number does not tell a slow sensor's slot.
  void enqueue_inputs(const SensorInputs& inputs) noexcept {
    if (!system_.has_slow_or_optional_sensor()) return;
    *inputs_.as<SensorInputs>() = inputs;
    queue->copy(reinterpret_cast<std::byte*>(const_cast<SensorInputs*>(arguments_.inputs)), inputs_.bytes().data(),
                sizeof inputs);
    for (const Band& band : model.plan.bands) {
      if (ports_[band.sensor].is_slow()) enqueue_pixels(band, inputs.slots[band.sensor]);
    }
  }

  void enqueue_frame(std::uint32_t frame, std::uint32_t bank, std::uint32_t state) noexcept {
    for (const Band& band : model.plan.bands) {
      if (!ports_[band.sensor].is_slow()) enqueue_pixels(band, frame + ports_[band.sensor].frame_offset);
    }
    enqueue_steps(bank, state);
  }

  void enqueue_steps(std::uint32_t bank, std::uint32_t state) noexcept {
    use_state(state);
    if (model.workspace.backgrounds != nullptr) queue->run(with(gpu::Step::backgrounds, bank));
    queue->run(with(gpu::Step::measure, bank));
    if (arguments_.filtered != nullptr) queue->run(with(gpu::Step::filter, bank));
    for (const Band& band : model.plan.bands) {
      arguments_.band = band;
      const bool is_filtered = arguments_.filtered != nullptr && model.plan.sensors[band.sensor].filter != 0;
      arguments_.band_slopes = (is_filtered ? arguments_.filtered : model.workspace.columns) + band.first_column;
      has_blas_ ? queue->multiply_by_blas(with(gpu::Step::multiply, bank), false)
                : queue->run(with(gpu::Step::multiply, bank));
    }
    queue->run(with(gpu::Step::control, bank));
    if (model.modal.modes > 0) queue->run(with(gpu::Step::project, bank));
    queue->copy(downloaded_.bytes().data(), results_, slopes_at_);
  }

  void enqueue_slopes(std::uint32_t bank, std::uint32_t state) noexcept {
    use_state(state);
    queue->run(with(gpu::Step::write_slopes, bank));
    queue->copy(&downloaded_.bytes()[slopes_at_], results_ + slopes_at_, described_bytes());
  }

  void enqueue_adoption(std::uint32_t tables, const LoopParameters& loop_parameters, std::uint32_t state) noexcept {
    const auto adopt = [&](const LawPlan& plan, float* values) {
      auto* memory = reinterpret_cast<std::byte*>(values);
      const auto* resumed = reinterpret_cast<const std::byte*>(model.tables[tables] + plan.tables.resumed);
      if (loop_parameters.resumes) queue->copy(memory, resumed, 2 * plan.tables.stride * sizeof(float));
      if (loop_parameters.clears_state()) queue->copy(memory, zeros_, plan.outputs * sizeof(float));
    };
    adopt(model.plan, model.states[state]);
    if (const auto& projected = model.plan.projected) adopt(*projected, model.modal.states[state]);
    arguments_.product = loop_parameters.is_pseudo_open ? model.products[loop_parameters.matrix_bank] : nullptr;
    arguments_.predictor = loop_parameters.predicts ? model.predictors[loop_parameters.matrix_bank] : nullptr;
  }

  void enqueue_history_update(HistoryUpdate update, std::uint32_t bank, std::uint32_t state) noexcept {
    use_state(state);
    arguments_.history_update = update;
    for (std::uint32_t phase = 0; phase < phases_of(update); ++phase) {
      arguments_.phase = static_cast<HistoryPhase>(phase);
      queue->run(with(gpu::Step::update_history, bank));
    }
  }

  /// The control step reads it in place, so that a graph needs no change.
  void set_frame_parameters(const FrameParameters& frame_parameters) const noexcept {
    *frame_parameters_.as<FrameParameters>() = frame_parameters;
  }

  [[nodiscard]] Verdict verdict() const noexcept { return *downloaded_.as<Verdict>(); }
  void copy_command(std::span<float> to) const noexcept {
    std::memcpy(to.data(), &downloaded_.bytes()[command_at], to.size_bytes());
  }
  /// With the fluxes, the modal coefficients and the residuals.
  void copy_slopes(float* to) const noexcept { std::memcpy(to, &downloaded_.bytes()[slopes_at_], described_bytes()); }

  gpu::DeviceModel model;
  std::unique_ptr<gpu::Queue> queue;

 private:
  static constexpr std::size_t command_at = cache_line_bytes;

  void enqueue_pixels(const Band& band, std::uint32_t number) noexcept {
    // A raw frame's rows say nothing of where the decoded pixels lie.
    const Sensor& sensor = system_.sensors[band.sensor];
    queue->copy(pixels_[band.sensor], ports_[band.sensor].ring.pixels(number),
                sensor.row_bytes() * (sensor.readout ? sensor.height : band.rows));
  }

  [[nodiscard]] std::size_t described_bytes() const noexcept {
    const std::size_t residual_bytes = 2 * sizeof(float) * model.plan.outputs;
    return downloaded_.bytes().size() - slopes_at_ - (arguments_.predictor == nullptr ? residual_bytes : 0);
  }

  void use_state(std::uint32_t state) noexcept {
    arguments_.state = model.states[state];
    arguments_.next_state = model.states[state ^ 1U];
    arguments_.state_index = state;
  }

  const gpu::StepArguments& with(gpu::Step step, std::uint32_t bank) noexcept {
    arguments_.step = step;
    arguments_.bank = {model.tables[bank % 2], model.matrices[bank / 2]};
    arguments_.matrix_bank = bank / 2;
    return arguments_;
  }

  gpu::Runtime& runtime_;
  const System& system_;
  std::size_t slopes_at_;
  Pages downloaded_;
  Pages frame_parameters_{sizeof(FrameParameters)};
  Pages inputs_{sizeof(SensorInputs)};
  std::byte* results_;
  std::byte* zeros_;
  std::vector<std::byte*> pixels_;
  std::span<const SensorPort> ports_;
  gpu::StepArguments arguments_;
  bool has_blas_ = false;
};

class LaunchProcessor : public HostProcessor {
 public:
  /// A graph has its addresses built in, so there is one for each slot, bank and state.
  LaunchProcessor(Wiring& wiring, Pipeline& pipeline, bool uses_graphs, bool dedicated)
      : HostProcessor(wiring), pipeline_(pipeline), uses_graphs_(uses_graphs), dedicated_(dedicated) {
    for (std::uint32_t graph = 0; uses_graphs && graph < 8 * frame_slots; ++graph) {
      pipeline.queue->record([&] { pipeline.enqueue_frame(graph / 8, graph / 2 % 4, graph % 2); });
    }
  }

  [[nodiscard]] bool must_stop() const noexcept { return failure != nullptr || HostProcessor::must_stop(); }
  void idle() const noexcept { relax(dedicated_); }

  void adopt(std::uint32_t bank, const LoopParameters& loop_parameters) noexcept {
    bank_ = both_banks(bank, loop_parameters.matrix_bank);
    pipeline_.enqueue_adoption(bank, loop_parameters, state_);
    failure = pipeline_.queue->finish();
  }
  void begin(const FrameParameters& frame_parameters) const noexcept {
    pipeline_.set_frame_parameters(frame_parameters);
  }

  /// All is done here, before the lap check; `control` only keeps it.
  void measure(std::uint32_t frame, std::uint32_t /*first*/, std::uint32_t end) noexcept {
    if (end < pipeline_.model.plan.bands.size()) return;
    pipeline_.enqueue_inputs(inputs());
    if (uses_graphs_) {
      pipeline_.queue->replay(frame % frame_slots * 8 + bank_ * 2 + state_);
    } else {
      pipeline_.enqueue_frame(frame, bank_, state_);
    }
    failure = pipeline_.queue->finish();
  }
  static void multiply(std::uint32_t /*first*/, std::uint32_t /*end*/) noexcept {}

  Verdict control(std::uint64_t entry) noexcept {
    if (failure != nullptr) return {Outcome::held_non_finite};
    const Verdict verdict = pipeline_.verdict();
    if (verdict.outcome != Outcome::sent) return verdict;
    const std::span<float> command = commands().command(entry);
    pipeline_.copy_command(command);
    if (first_non_finite(command) < command.size()) return {Outcome::held_non_finite};
    state_ ^= 1U;
    return verdict;
  }

  void write_slopes(std::uint64_t entry) noexcept {
    pipeline_.enqueue_slopes(bank_, state_);
    failure = pipeline_.queue->finish();
    pipeline_.copy_slopes(commands().slopes(entry).data());
  }
  static void abandon() noexcept {}
  void update_history(HistoryUpdate update) noexcept {
    pipeline_.enqueue_history_update(update, bank_, state_);
    failure = pipeline_.queue->finish();
  }

  const char* failure = nullptr;

 private:
  Pipeline& pipeline_;
  bool uses_graphs_;
  bool dedicated_;
  std::uint32_t bank_ = 0;
  std::uint32_t state_ = 0;
};

class LaunchEngine final : public Engine {
 public:
  LaunchEngine(const System& geometry, std::unique_ptr<gpu::Runtime> runtime, CudaMode mode)
      : Engine(geometry), runtime_(std::move(runtime)), pipeline_(*runtime_, system()), mode_(mode) {}
  ~LaunchEngine() override { halt(); }

  [[nodiscard]] EngineInfo info() const override {
    const std::string blas = pipeline_.queue->blas();
    std::string detail = runtime_->device().name;
    detail.append(", ").append(name_of(mode_)).append(blas.empty() ? " without cuBLAS" : " with ").append(blas);
    if (system().precision == Precision::compressed) detail.append(", with the matrix multiplied out to dense f32");
    return {"cuda", detail, std::string(name_of(mode_))};
  }
  [[nodiscard]] std::shared_ptr<const CompressedMatrix> compressed() const override {
    return pipeline_.model.compressed(matrix_bank());
  }

 private:
  void fill_matrix(std::uint32_t bank, const Parameters& parameters) override {
    pipeline_.model.fill_matrix(bank, parameters);
  }
  void fill_tables(std::uint32_t bank, std::uint32_t matrix, const Parameters& parameters) override {
    pipeline_.model.fill_tables(bank, matrix, parameters);
  }
  const float* fill_disturbance(std::uint32_t bank, std::span<const float> rows) override {
    return pipeline_.model.fill_disturbance(bank, rows);
  }

  void launch(Wiring& wiring, const ThreadPlan& threads, const LoopSettings& settings) override {
    if (processor_) pipeline_.renew_queue();
    pipeline_.map(wiring.ports());
    // A dry run, so that no frame and no graph pays for a library's first call.
    pipeline_.enqueue_steps(both_banks(bank_of(version()), matrix_bank()), 0);
    throw_if(pipeline_.queue->finish());
    processor_.emplace(wiring, pipeline_, mode_ == CudaMode::graph, threads.dedicated);
    thread_ = start_frame_loop(*processor_, threads, settings, pipeline_.model.plan.bands);
  }

  void join() override {
    thread_.join();
    runtime_->unmap_all();
    if (processor_) throw_if(processor_->failure);
  }

  static void throw_if(const char* failure) {
    if (failure != nullptr) throw Error(std::string("the GPU failed: ").append(failure));
  }

  std::unique_ptr<gpu::Runtime> runtime_;
  Pipeline pipeline_;
  CudaMode mode_;

  std::optional<LaunchProcessor> processor_;
  RealTimeThread thread_;
};

}  // namespace

std::unique_ptr<Engine> make_launch_engine(const System& system, std::unique_ptr<gpu::Runtime> runtime, CudaMode mode) {
  return std::make_unique<LaunchEngine>(system, std::move(runtime), mode);
}

}  // namespace tau0
