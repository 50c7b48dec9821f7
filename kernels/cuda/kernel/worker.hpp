// A worker block of the persistent kernel: all its threads carry out the dispatcher's requests, in step. Real-time.
#pragma once

#include "kernels/cuda/kernel/measure.hpp"
#include "kernels/cuda/kernel/modes.hpp"
#include "kernels/cuda/kernel/multiply.hpp"

namespace tau0::gpu {

template <class Gpu>
class Worker {
 public:
  TAU0_DEVICE explicit Worker(const KernelArguments& arguments) noexcept
      : arguments_(arguments),
        first_row_(std::min(index() * arguments.rows_per_block, arguments.outputs)),
        rows_(std::min(arguments.rows_per_block, arguments.outputs - first_row_)),
        tiles_(arguments, first_row_, rows_) {}

  TAU0_DEVICE void run() noexcept {
    for (;;) {
      const Request request = next_request();
      switch (request.task) {
        case Task::adopt: adopt(request); break;
        case Task::reset: reset(); break;
        case Task::fetch: fetch(request); break;
        case Task::bands: work_on_bands(request); break;
        case Task::control: request.first_band == 0 ? control(request) : project(request); break;
        case Task::write_slopes: write_slopes(request); break;
        case Task::update_history: update_history(request); break;
        case Task::stop: return tiles_.discard();
      }
    }
  }

 private:
  TAU0_DEVICE static std::uint32_t index() noexcept { return Gpu::block_index() - 1; }
  TAU0_DEVICE static std::uint32_t workers() noexcept { return Gpu::block_count() - 1; }
  TAU0_DEVICE static bool is_first_thread() noexcept { return Gpu::thread_index() == 0; }
  TAU0_DEVICE static BlockHeader& header() noexcept { return *reinterpret_cast<BlockHeader*>(Gpu::shared_memory()); }
  [[nodiscard]] TAU0_DEVICE float* sums(std::size_t sensor) const noexcept {
    return reinterpret_cast<float*>(Gpu::shared_memory() + arguments_.shared.sums) + sensor * arguments_.rows_per_block;
  }
  [[nodiscard]] TAU0_DEVICE std::span<const SensorLayout> sensors() const noexcept {
    return arguments_.workspace.sensors;
  }

  [[nodiscard]] TAU0_DEVICE std::uint32_t matrix_bank() const noexcept {
    return matrix_ == arguments_.matrices[0] ? 0U : 1U;
  }
  [[nodiscard]] TAU0_DEVICE bool is_modal() const noexcept { return arguments_.modal.modes > 0; }
  [[nodiscard]] TAU0_DEVICE ModalStages<Gpu> modal_stages(const Request& request) const noexcept {
    return {arguments_.modal, arguments_.workspace, arguments_.tables[request.bank], matrix_bank(), index(), workers()};
  }

  TAU0_DEVICE Request next_request() noexcept {
    const auto step = static_cast<std::uint16_t>(++step_);
    if (is_first_thread()) {
      std::uint64_t word = 0;
      while (
          Request::unpack(word = Gpu::template load_acquire<Scope::device>(arguments_.control_block->request)).step !=
          step) {
        Gpu::relax();
      }
      header().request = word;
    }
    Gpu::sync_block();
    return Request::unpack(header().request);
  }

  /// Publishes all that the block has done. With system scope, that includes its writes to host memory.
  template <Scope Reach>
  TAU0_DEVICE void acknowledge() const noexcept {
    Gpu::sync_block();
    if (!is_first_thread()) return;
    if constexpr (Reach == Scope::system) Gpu::fence_system();
    Gpu::increment_release(arguments_.control_block->acks);
  }

  TAU0_DEVICE void wait_for_all_acks() const noexcept {
    if (is_first_thread()) {
      while (Gpu::template load_acquire<Scope::device>(arguments_.control_block->acks) < step_ * workers())
        Gpu::relax();
    }
    Gpu::sync_block();
  }

  /// The barrier in `next_request` orders this before the next frame's use of the sums.
  TAU0_DEVICE void prepare_next_frame() noexcept {
    const std::size_t count = sensors().size() * arguments_.rows_per_block;
    for (std::size_t i = Gpu::thread_index(); i < count; i += Gpu::thread_count()) sums(0)[i] = 0;
    if (Gpu::thread_index() < max_sensors) header().weights[Gpu::thread_index()] = {};
    tiles_.prefetch(matrix_, arguments_.loop.bands[0]);
  }

  TAU0_DEVICE void adopt(const Request& request) noexcept {
    const LoopParameters& loop_parameters = arguments_.control_block->loop_parameters;
    matrix_ = arguments_.matrices[loop_parameters.matrix_bank];
    product_ = loop_parameters.is_pseudo_open ? arguments_.products[loop_parameters.matrix_bank] : nullptr;
    adopt_state<Gpu>(loop_parameters, arguments_.tables[request.bank], arguments_.workspace.layout,
                     arguments_.states[request.state], first_row_, first_row_ + rows_);
    if (is_modal()) modal_stages(request).adopt(loop_parameters, request.state);
    reset();
  }

  TAU0_DEVICE void reset() noexcept {
    tiles_.discard();  // Before the acknowledgement, which tells the host that the other bank is free.
    acknowledge<Scope::device>();
    prepare_next_frame();
  }

  /// PCIe moves long runs at its full rate, but the rows of windows at a small part of it.
  TAU0_DEVICE void fetch(const Request& request) const noexcept {
    constexpr std::uint32_t chunk_bytes = sizeof(Chunk);
    const std::uint32_t thread =
        (Gpu::thread_index() / warp_size * workers() + index()) * warp_size + Gpu::thread_index() % warp_size;
    for (std::uint32_t b = request.first_band; b < request.end_band; ++b) {
      const Fetch part = arguments_.fetches[b];
      if (part.copy == nullptr) continue;
      const std::byte* frame = arguments_.ports[arguments_.loop.bands[b].sensor].pixels(request.slot);
      const std::uint32_t body = std::min(round_up(part.first, chunk_bytes), part.end);
      const std::uint32_t rest = std::max(body, part.end / chunk_bytes * chunk_bytes);
      // Each band starts where the one before left off, so that small ones are fetched side by side.
      const std::uint32_t threads = workers() * Gpu::thread_count();
      const std::uint32_t first = divide_up(body, chunk_bytes);
      Arithmetic<Gpu>::stream(reinterpret_cast<const Chunk*>(frame),
                              first + (thread + threads - first % threads) % threads, rest / chunk_bytes, threads,
                              [&](Chunk chunk, std::uint32_t c) { reinterpret_cast<Chunk*>(part.copy)[c] = chunk; });
      if (part.first + thread < body) part.copy[part.first + thread] = frame[part.first + thread];
      if (rest + thread < part.end) part.copy[rest + thread] = frame[rest + thread];
    }
    acknowledge<Scope::device>();
  }

  TAU0_DEVICE void work_on_bands(const Request& request) noexcept {
    // Neighbouring subapertures go to different blocks, so that a small band uses many multiprocessors.
    const std::uint32_t warp = Gpu::thread_index() / warp_size * workers() + index();
    const std::uint32_t warps = Gpu::thread_count() / warp_size * workers();
    for (std::uint32_t b = request.first_band; b < request.end_band; ++b) {
      const Band band = arguments_.loop.bands[b];
      const std::byte* pixels = arguments_.fetches != nullptr ? arguments_.fetches[b].copy : nullptr;
      if (pixels == nullptr) pixels = arguments_.ports[band.sensor].pixels(request.slot);
      const BandWork work = arguments_.workspace.band_work(band, pixels, arguments_.tables[request.bank]);
      // Each band starts where the one before left off, so that small ones are measured side by side.
      const std::uint32_t turn = (warp + warps - band.first_subaperture % warps) % warps;
      measure_band<Gpu>(work, turn, warps);
    }
    acknowledge<Scope::device>();
    wait_for_all_acks();

    for (std::uint32_t b = request.first_band; b < request.end_band; ++b) {
      const Band band = arguments_.loop.bands[b];
      tiles_.multiply(matrix_, arguments_.tables[request.bank], band, sums(band.sensor), header().weights[band.sensor]);
    }
    if (request.end_band < arguments_.loop.bands.size())
      tiles_.prefetch(matrix_, arguments_.loop.bands[request.end_band]);
  }

  TAU0_DEVICE void control(const Request& request) const noexcept {
    // Made first, so that the wait for its scalars overlaps the check of the sensors.
    LawWork law =
        arguments_.workspace.law_work(arguments_.tables[request.bank], arguments_.control_block->frame_parameters,
                                      arguments_.states[request.state], arguments_.states[request.state ^ 1U]);
    const Verdict verdict = check_sensors(sensors(), header().weights.data(), law.tables);
    if (index() == 0 && is_first_thread()) arguments_.control_block->verdict = verdict;
    if (verdict.outcome == Outcome::sent) {
      if (is_modal()) law.frame = law.frame.for_modes();
      for (std::uint32_t row = Gpu::thread_index(); row < rows_; row += Gpu::thread_count()) {
        const std::uint32_t a = first_row_ + row;
        const ActuatorCommand command =
            control_output(law, sensors(), header().weights.data(), sums(0) + row, arguments_.rows_per_block, a);
        // The dispatcher looks for a fault only after the last phase.
        if (!command.is_finite) Gpu::store_relaxed(arguments_.control_block->faulty_step, step_ + (is_modal() ? 1 : 0));
        if (!is_modal()) write_command(request, a, command.value);
      }
    }
    is_modal() ? acknowledge<Scope::device>() : acknowledge<Scope::system>();
  }

  TAU0_DEVICE void project(const Request& request) const noexcept {
    if (arguments_.control_block->verdict.outcome != Outcome::sent) return acknowledge<Scope::device>();
    modal_stages(request).control(arguments_.control_block->frame_parameters, arguments_.states[request.state ^ 1U],
                                  request.state, [&](std::uint32_t a, ActuatorCommand command) {
                                    if (!command.is_finite)
                                      Gpu::store_relaxed(arguments_.control_block->faulty_step, step_);
                                    write_command(request, a, command.value);
                                  });
    acknowledge<Scope::system>();
  }

  TAU0_DEVICE void write_command(const Request& request, std::uint32_t a, float command) const noexcept {
    arguments_.loop.commands.command(request.slot)[a] = command;
    for (const Bell& bell : arguments_.bells) {
      // Below the mirror's first actuator, the difference wraps round to a large number.
      const std::uint32_t own = a - bell.first_actuator;
      if (own < bell.mailbox.actuators()) bell.mailbox.values(request.mailbox_slot)[own] = command;
    }
  }

  TAU0_DEVICE void write_slopes(const Request& request) noexcept {
    export_slopes(arguments_.workspace, arguments_.tables[request.bank], header().weights.data(),
                  arguments_.loop.commands.slopes(request.slot).data(),
                  index() * Gpu::thread_count() + Gpu::thread_index(), workers() * Gpu::thread_count());
    export_residuals(arguments_.workspace, arguments_.tables[request.bank],
                     arguments_.loop.commands.residuals(request.slot),
                     index() * Gpu::thread_count() + Gpu::thread_index(), workers() * Gpu::thread_count());
    if (is_modal()) {
      modal_stages(request).finish(arguments_.states[request.state],
                                   arguments_.loop.commands.coefficients(request.slot).data());
    }
    acknowledge<Scope::system>();
    prepare_next_frame();
  }

  TAU0_DEVICE void update_history(const Request& request) const noexcept {
    const auto phase = static_cast<HistoryPhase>(request.first_band);
    const auto update = static_cast<HistoryUpdate>(request.end_band);
    const Workspace& workspace = arguments_.workspace;
    float* state = arguments_.states[request.state];
    const float* predictor = struct_at<TableHeader>(arguments_.tables[request.bank], workspace.layout.header).predicts
                                 ? arguments_.predictors[matrix_bank()]
                                 : nullptr;
    if (is_modal()) {
      modal_stages(request).update_history(phase, update, product_, predictor, request.state, state);
    } else {
      update_filter_history(
          BlockThreads<Gpu>{},
          {workspace, arguments_.tables[request.bank], product_, state, workspace.delayed_state(), predictor}, phase,
          update, first_row_, first_row_ + rows_);
    }
    acknowledge<Scope::device>();
  }

  const KernelArguments& arguments_;
  std::uint32_t first_row_;
  std::uint32_t rows_;
  TileMultiplier<Gpu> tiles_;
  const Chunk* matrix_ = nullptr;
  const float* product_ = nullptr;
  std::uint64_t step_ = 0;
};

}  // namespace tau0::gpu
