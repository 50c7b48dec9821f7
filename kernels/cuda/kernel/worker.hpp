// A worker block of the persistent kernel: all its threads carry out the dispatcher's requests, in step. Real-time.
#pragma once

#include "kernels/cuda/kernel/channel.hpp"
#include "kernels/cuda/kernel/low_rank.hpp"
#include "kernels/cuda/kernel/measure.hpp"
#include "kernels/cuda/kernel/modes.hpp"
#include "kernels/cuda/kernel/multiply.hpp"
#include "kernels/cuda/kernel/outputs.hpp"

namespace tau0::gpu {

template <class Gpu, Instance Kernel>
class Worker : Arithmetic<Gpu> {
 public:
  TAU0_DEVICE explicit Worker(const KernelArguments& arguments) noexcept
      : arguments_(arguments),
        first_row_(std::min(index() * arguments.rows_per_block, arguments.outputs)),
        rows_(std::min(arguments.rows_per_block, arguments.outputs - first_row_)),
        block_(arguments),
        channel_(arguments.control_block->workers),
        tiles_(arguments, first_row_, rows_),
        outputs_(arguments, first_row_, rows_) {}

  TAU0_DEVICE void run() noexcept {
    for (;;) {
      const Request request = channel_.next();
      switch (request.task) {
        case Task::none: channel_.acknowledge(); break;
        case Task::adopt: adopt(request); [[fallthrough]];
        case Task::reset: reset(); break;
        case Task::backgrounds: find_backgrounds(request); break;
        case Task::bands: work_on_bands(request); break;
        case Task::project: project(request); break;
        case Task::write_slopes: write_slopes(request); break;
        case Task::update_history: update_history(request); break;
        case Task::stop:
          if (index() == 0) block_.report_stamps(Stage::request, Stage::control);
          return tiles_.discard();
      }
    }
  }

 private:
  using Base = Arithmetic<Gpu>;

  [[nodiscard]] TAU0_DEVICE std::uint32_t workers() const noexcept { return arguments_.workers; }
  [[nodiscard]] TAU0_DEVICE std::uint32_t index() const noexcept {
    return Gpu::block_index() - (Gpu::block_count() - workers());
  }
  // Among the threads of all workers.
  [[nodiscard]] TAU0_DEVICE std::uint32_t thread() const noexcept {
    return index() * Gpu::thread_count() + Gpu::thread_index();
  }
  [[nodiscard]] TAU0_DEVICE std::uint32_t threads() const noexcept { return workers() * Gpu::thread_count(); }
  TAU0_DEVICE static BlockHeader& header() noexcept { return Block<Gpu>::header(); }
  [[nodiscard]] TAU0_DEVICE std::span<SendQueue> queues() const noexcept { return block_.template queues<Kernel>(); }

  [[nodiscard]] TAU0_DEVICE MatrixLayout matrix() const noexcept {
    if constexpr (Kernel == Instance::general)
      return header().matrix;
    else
      return {{arguments_.matrices[matrix_bank_], arguments_.row_chunks, arguments_.precision}};
  }
  [[nodiscard]] TAU0_DEVICE bool is_modal() const noexcept {
    return Kernel == Instance::general && arguments_.modal.modes > 0;
  }
  [[nodiscard]] TAU0_DEVICE ModalStages<Gpu> modal_stages(const Request& request) const noexcept {
    return {arguments_.modal, arguments_.workspace, arguments_.tables[request.bank], matrix_bank_, index(), workers()};
  }

  TAU0_DEVICE void adopt(const Request& request) noexcept {
    const LoopParameters& loop_parameters = arguments_.control_block->loop_parameters;
    matrix_bank_ = loop_parameters.matrix_bank;
    is_pseudo_open_ = loop_parameters.is_pseudo_open;
    adopt_state<Gpu>(loop_parameters, arguments_.tables[request.bank], arguments_.workspace.layout,
                     arguments_.states[request.state], first_row_, first_row_ + rows_);
    if (is_modal()) modal_stages(request).adopt(loop_parameters, request.state);
    tiles_.discard();  // Before the acknowledgement, which tells the host that the other bank is free.
    if (Gpu::thread_index() == 0) {
      if constexpr (Kernel == Instance::general) header().matrix = arguments_.matrix_layouts[matrix_bank_];
      std::uint64_t thresholded = 0;
      TAU0_ROLLED
      for (std::uint32_t s = 0; s < block_.sensors().size(); ++s) {
        const auto& scalars = struct_at<SensorScalars>(arguments_.tables[request.bank], block_.sensors()[s].scalars);
        thresholded |= std::uint64_t{scalars.has_window_thresholds} << s;
      }
      header().thresholded_sensors = thresholded;
    }
    Gpu::sync_block();
  }

  TAU0_DEVICE void reset() noexcept {
    const Workspace& workspace = arguments_.workspace;
    for (const Band& band : block_.bands()) {
      Exchange<Gpu>::mark(workspace.columns + band.first_column, band.columns, thread(), threads());
      Exchange<Gpu>::mark(workspace.weights + band.first_subaperture, band.subapertures, thread(), threads());
    }
    Exchange<Gpu>::mark(arguments_.coefficients, matrix().coefficients, thread(), threads());
    channel_.acknowledge();
    prefetch(0);
  }

  /// The first dense band from this one on.
  TAU0_DEVICE void prefetch(std::uint32_t band) noexcept {
    band = std::max(band, matrix().strip_bands);
    if (Kernel == Instance::plain || band < block_.bands().size())
      tiles_.prefetch(matrix().dense, block_.bands()[band]);
  }

  /// From the ring itself, since the fetchers copy only the windows' rows.
  TAU0_DEVICE void find_backgrounds(const Request& request) const noexcept {
    if constexpr (Kernel == Instance::general) {
      for (std::uint32_t s = index(); Base::warp() == 0 && s < block_.sensors().size(); s += workers()) {
        const SensorLayout& sensor = block_.sensors()[s];
        if (!sensor.needs_background(request.first_band, request.end_band)) continue;
        find_background<Gpu>(sensor, block_.template frame_of<Kernel>(s, request), arguments_.tables[request.bank],
                             arguments_.workspace.backgrounds[s]);
      }
    }
    channel_.acknowledge();
  }

  TAU0_DEVICE void work_on_bands(const Request& request) noexcept {
    const std::span<const Band> bands = block_.bands();
    const bool is_last = request.end_band == bands.size();
    if (is_last) block_.stamp(Stage::request);
    // Neighbouring subapertures go to different blocks, so that a small band uses many multiprocessors.
    const std::uint32_t warps = Base::warps() * workers();
    std::uint32_t turn = Base::warp() * workers() + index();
    for (std::uint32_t b = request.first_band; b < request.end_band; ++b) {
      if (turn < bands[b].subapertures)
        measure_band<Gpu, Kernel>(block_.template band_work<Kernel>(bands[b], request), turn, warps);
      // Each band starts where the one before left off, so that small ones are measured side by side.
      if (b + 1 < request.end_band) turn = (turn + warps - bands[b].subapertures % warps) % warps;
    }
    channel_.acknowledge_reads();
    if (is_last) block_.stamp(Stage::measure);
    if (request.first_band == 0) outputs_.begin(request);
    if (request.first_band == 0 && Gpu::thread_index() < queues().size())
      queues()[Gpu::thread_index()].values = arguments_.queues[Gpu::thread_index()].values;

    for (std::uint32_t b = request.first_band; b < request.end_band; ++b)
      multiply(b, arguments_.tables[request.bank], b + 1 == bands.size());
    if (!is_last) return prefetch(request.end_band);
    block_.stamp(Stage::multiply);
    outputs_.control(request, [&](std::uint32_t a, ActuatorCommand command) {
      is_modal() ? note_fault(command) : write_command(request, a, command);
    });
    block_.stamp(Stage::control);
    give_result(!is_modal());
  }

  TAU0_DEVICE void multiply(std::uint32_t b, const float* tables, bool is_last) noexcept {
    const Band& band = block_.bands()[b];
    auto* slopes = Block<Gpu>::template at<Chunk>(arguments_.shared.inputs);
    const std::uint32_t slope_chunks = round_up(band.columns, band_alignment) / 4;
    // Every block sums the weights for itself, which is cheaper than one more hand-off. Its last warp has the fewest
    // rows.
    const bool weighs = Base::warp() == Base::warps() - 1;
    const float cap = weighs ? struct_at<SensorScalars>(tables, block_.sensors()[band.sensor].scalars).light_cap : 0;
    for (std::size_t c = Gpu::thread_index(); c < slope_chunks + divide_up(band.subapertures, 4U);
         c += Gpu::thread_count()) {
      slopes[c] = Exchange<Gpu>::take(c < slope_chunks ? arguments_.workspace.columns + band.first_column + 4 * c
                                                       : arguments_.workspace.weights + band.first_subaperture +
                                                             4 * (c - slope_chunks));
    }
    Gpu::wait_for_copies();
    Gpu::sync_block();
    if (is_last) block_.stamp(Stage::exchange);

    if (weighs) {
      const WeightSums own = Base::sum_weights(slopes + slope_chunks, band, cap);
      if (Base::lane() == 0) header().weights[band.sensor].add(own);
      if (Base::lane() == 0 && is_last) outputs_.check(tables);
    }
    if (Kernel == Instance::general && block_.sensors()[band.sensor].filter != 0) {
      auto* own = reinterpret_cast<float*>(slopes);
      filter_band(arguments_.workspace, tables, header().inputs, band, own, own, Gpu::thread_index(),
                  Gpu::thread_count());
      Gpu::sync_block();
    }
    if (Kernel == Instance::general && b < matrix().strip_bands) {
      StripMultiplier<Gpu>(arguments_, matrix_bank_, index()).multiply(b);
    } else {
      tiles_.multiply(matrix().dense, band, slopes, outputs_.sums(band.sensor));
    }
    Gpu::sync_block();
  }

  TAU0_DEVICE void project(const Request& request) const noexcept {
    if (!is_modal()) return;
    channel_.acknowledge_reads();
    modal_stages(request).control(
        arguments_.control_block->frame_parameters, arguments_.states[request.state ^ 1U], request.state,
        [&](std::uint32_t a, ActuatorCommand command) { write_command(request, a, command); });
    give_result(true);
  }

  TAU0_DEVICE static void note_fault(ActuatorCommand command) noexcept {
    if (!command.is_finite) Gpu::store_relaxed(header().has_fault, std::uint64_t{1});
  }

  TAU0_DEVICE void write_command(const Request& request, std::uint32_t a, ActuatorCommand command) const noexcept {
    TAU0_ROLLED
    for (const Bell& bell : block_.bells()) {
      // Below the mirror's first actuator, the difference wraps round to a large number.
      const std::uint32_t own = a - bell.first_actuator;
      if (own < bell.mailbox.actuators()) bell.mailbox.values(request.serial)[own] = command.value;
    }
    TAU0_ROLLED
    for (const SendQueue& queue : queues()) {
      if (a - queue.first_actuator < queue.values.size()) queue.values[a - queue.first_actuator] = command.value;
    }
    arguments_.loop.commands.command(request.entry)[a] = command.value;
    note_fault(command);
  }

  TAU0_DEVICE void give_result(bool has_written_command) const noexcept {
    Gpu::sync_block();
    if (Gpu::thread_index() != 0) return;
    const Result result{1, static_cast<std::uint32_t>(header().has_fault),
                        index() == 0 ? header().verdict : Verdict{.sensor = 0}};
    if (has_written_command && arguments_.fences_values) {
      Gpu::template add_release<Scope::system>(arguments_.control_block->results, result.pack());
    } else {
      Gpu::add_release(arguments_.control_block->results, result.pack());
    }
  }

  TAU0_DEVICE void write_slopes(const Request& request) const noexcept {
    const CommandRing& ring = arguments_.loop.commands;
    const float* tables = arguments_.tables[request.bank];
    const SensorSums light = outputs_.sensor_sums(tables);
    export_slopes(arguments_.workspace, light, ring.slopes(request.entry).data(), thread(), threads());
    if (Kernel == Instance::general) advance_sensor_filters(arguments_.workspace, light, thread(), threads());
    export_residuals(arguments_.workspace, tables, ring.residuals(request.entry), thread(), threads());
    if (is_modal())
      modal_stages(request).finish(arguments_.states[request.state], ring.coefficients(request.entry).data());
    channel_.acknowledge();
  }

  TAU0_DEVICE void update_history(const Request& request) const noexcept {
    const auto phase = static_cast<HistoryPhase>(request.first_band);
    const auto update = static_cast<HistoryUpdate>(request.end_band);
    const Workspace& workspace = arguments_.workspace;
    const float* product = is_pseudo_open_ ? arguments_.products[matrix_bank_] : nullptr;
    float* state = arguments_.states[request.state];
    const float* predictor = struct_at<TableHeader>(arguments_.tables[request.bank], workspace.layout.header).predicts
                                 ? arguments_.predictors[matrix_bank_]
                                 : nullptr;
    if (is_modal()) {
      modal_stages(request).update_history(phase, update, product, predictor, request.state, state);
    } else {
      update_filter_history(
          BlockThreads<Gpu>{},
          {workspace, arguments_.tables[request.bank], product, state, workspace.delayed_state(), predictor}, phase,
          update, first_row_, first_row_ + rows_);
    }
    channel_.acknowledge();
  }

  const KernelArguments& arguments_;
  std::uint32_t first_row_;
  std::uint32_t rows_;
  Block<Gpu> block_;
  Responder<Gpu> channel_;
  TileMultiplier<Gpu> tiles_;
  Outputs<Gpu, Kernel> outputs_;
  std::uint32_t matrix_bank_ = 0;
  bool is_pseudo_open_ = false;
};

}  // namespace tau0::gpu
