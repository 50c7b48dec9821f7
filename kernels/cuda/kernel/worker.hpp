// A worker block of the persistent kernel: all its threads carry out the conductor's orders, in step.
#pragma once

#include "kernels/cuda/kernel/measure.hpp"
#include "kernels/cuda/kernel/multiply.hpp"

namespace tau0::gpu {

template <class Gpu>
class Worker {
 public:
  TAU0_DEVICE explicit Worker(const KernelArguments& arguments) noexcept
      : arguments_(arguments),
        first_row_(std::min(index() * arguments.rows_per_block, arguments.actuators)),
        rows_(std::min(arguments.rows_per_block, arguments.actuators - first_row_)),
        tiles_(arguments, first_row_, rows_) {}

  TAU0_DEVICE void run() noexcept {
    for (;;) {
      const Order order = next_order();
      switch (order.task) {
        case Task::adopt: adopt(order); break;
        case Task::reset: reset(); break;
        case Task::fetch: fetch(order); break;
        case Task::bands: work_on_bands(order); break;
        case Task::control: control(order); break;
        case Task::describe: describe(order); break;
        case Task::update_history: update_history(order); break;
        case Task::stop: return tiles_.discard();
      }
    }
  }

 private:
  TAU0_DEVICE static std::uint32_t index() noexcept { return Gpu::block_index() - 1; }
  TAU0_DEVICE static std::uint32_t workers() noexcept { return Gpu::block_count() - 1; }
  TAU0_DEVICE static bool is_spokesman() noexcept { return Gpu::thread_index() == 0; }
  TAU0_DEVICE static BlockNotes& notes() noexcept { return *reinterpret_cast<BlockNotes*>(Gpu::shared_memory()); }
  [[nodiscard]] TAU0_DEVICE float* sums(std::size_t sensor) const noexcept {
    return reinterpret_cast<float*>(Gpu::shared_memory() + arguments_.shared.sums) + sensor * arguments_.rows_per_block;
  }
  [[nodiscard]] TAU0_DEVICE std::span<const SensorLayout> sensors() const noexcept {
    return arguments_.workspace.sensors;
  }

  TAU0_DEVICE Order next_order() noexcept {
    const auto step = static_cast<std::uint16_t>(++step_);
    if (is_spokesman()) {
      std::uint64_t word = 0;
      while (Order::unpack(word = Gpu::template load_acquire<Scope::device>(arguments_.board->order)).step != step) {
        Gpu::relax();
      }
      notes().order = word;
    }
    Gpu::sync_block();
    return Order::unpack(notes().order);
  }

  /// Publishes all that the block has done. With system scope, that includes its writes to host memory.
  template <Scope Reach>
  TAU0_DEVICE void answer() const noexcept {
    Gpu::sync_block();
    if (!is_spokesman()) return;
    if constexpr (Reach == Scope::system) Gpu::fence_system();
    Gpu::increment_release(arguments_.board->answers);
  }

  TAU0_DEVICE void wait_for_all_answers() const noexcept {
    if (is_spokesman()) {
      while (Gpu::template load_acquire<Scope::device>(arguments_.board->answers) < step_ * workers()) Gpu::relax();
    }
    Gpu::sync_block();
  }

  /// The barrier in `next_order` orders this before the next frame's use of the sums.
  TAU0_DEVICE void get_ready() noexcept {
    const std::size_t count = sensors().size() * arguments_.rows_per_block;
    for (std::size_t i = Gpu::thread_index(); i < count; i += Gpu::thread_count()) sums(0)[i] = 0;
    if (Gpu::thread_index() < max_sensors) notes().weights[Gpu::thread_index()] = 0;
    tiles_.prefetch(matrix_, arguments_.loop.bands[0]);
  }

  TAU0_DEVICE void adopt(const Order& order) noexcept {
    const LoopParameters& loop_parameters = arguments_.board->loop_parameters;
    matrix_ = arguments_.matrices[loop_parameters.matrix_bank];
    product_ = loop_parameters.is_pseudo_open ? arguments_.products[loop_parameters.matrix_bank] : nullptr;
    const TableLayout& at = arguments_.workspace.at;
    const float* resumed = arguments_.tables[order.bank] + at.resumed;
    float* state = arguments_.states[order.state];
    for (std::uint32_t a = first_row_ + Gpu::thread_index(); a < first_row_ + rows_; a += Gpu::thread_count()) {
      if (loop_parameters.resumes) {
        state[a] = resumed[a];
        state[at.memory_stride + a] = resumed[at.memory_stride + a];
      }
      if (loop_parameters.clears_state()) state[a] = 0;
    }
    reset();
  }

  TAU0_DEVICE void reset() noexcept {
    tiles_.discard();  // Before the answer, which tells the host that the other bank is free.
    answer<Scope::device>();
    get_ready();
  }

  /// PCIe moves long runs at its full rate, but the rows of windows at a small part of it.
  TAU0_DEVICE void fetch(const Order& order) const noexcept {
    constexpr std::uint32_t chunk_bytes = sizeof(Chunk);
    const std::uint32_t thread =
        (Gpu::thread_index() / warp_size * workers() + index()) * warp_size + Gpu::thread_index() % warp_size;
    for (std::uint32_t b = order.first_band; b < order.end_band; ++b) {
      const Fetch part = arguments_.fetches[b];
      if (part.copy == nullptr) continue;
      const std::byte* frame = arguments_.ports[arguments_.loop.bands[b].sensor].pixels(order.slot);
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
    answer<Scope::device>();
  }

  TAU0_DEVICE void work_on_bands(const Order& order) noexcept {
    // Neighbouring subapertures go to different blocks, so that a small band uses many multiprocessors.
    const std::uint32_t warp = Gpu::thread_index() / warp_size * workers() + index();
    const std::uint32_t warps = Gpu::thread_count() / warp_size * workers();
    for (std::uint32_t b = order.first_band; b < order.end_band; ++b) {
      const Band band = arguments_.loop.bands[b];
      const std::byte* pixels = arguments_.fetches != nullptr ? arguments_.fetches[b].copy : nullptr;
      if (pixels == nullptr) pixels = arguments_.ports[band.sensor].pixels(order.slot);
      const BandWork work = arguments_.workspace.work_for(band, pixels, arguments_.tables[order.bank]);
      // Each band starts where the one before left off, so that small ones are measured side by side.
      const std::uint32_t turn = (warp + warps - band.first_subaperture % warps) % warps;
      with_pixel_type(work.sensor->pixel_type,
                      [&](auto pixel) { Measurer<Gpu, decltype(pixel)>(work).run(turn, warps); });
    }
    answer<Scope::device>();
    wait_for_all_answers();

    for (std::uint32_t b = order.first_band; b < order.end_band; ++b) {
      const Band band = arguments_.loop.bands[b];
      tiles_.multiply(matrix_, band, sums(band.sensor), notes().weights[band.sensor]);
    }
    if (order.end_band < arguments_.loop.bands.size()) tiles_.prefetch(matrix_, arguments_.loop.bands[order.end_band]);
  }

  TAU0_DEVICE void control(const Order& order) const noexcept {
    const float* tables = arguments_.tables[order.bank];
    const FrameParameters cue = arguments_.board->cue;
    const Verdict verdict = judge(sensors(), notes().weights.data(), tables);
    if (index() == 0 && is_spokesman()) arguments_.board->verdict = verdict;
    if (verdict.outcome == Outcome::sent) {
      for (std::uint32_t row = Gpu::thread_index(); row < rows_; row += Gpu::thread_count()) {
        if (!control_row(order, tables, cue, row)) Gpu::store_relaxed(arguments_.board->faulty_step, step_);
      }
    }
    answer<Scope::system>();
  }

  /// False if the result is not finite.
  TAU0_DEVICE bool control_row(const Order& order, const float* tables, const FrameParameters& cue,
                               std::uint32_t row) const noexcept {
    const std::uint32_t a = first_row_ + row;
    const auto [command, is_finite] = Arithmetic<Gpu>::control(
        arguments_.workspace, tables, notes().weights.data(), sums(0) + row, arguments_.rows_per_block, a, cue,
        arguments_.states[order.state], arguments_.states[order.state ^ 1U]);
    arguments_.loop.commands.command(order.slot)[a] = command;
    for (const Bell& bell : arguments_.bells) {
      // Below the mirror's first actuator, the difference wraps round to a large number.
      const std::uint32_t own = a - bell.first_actuator;
      if (own < bell.mailbox.actuators()) bell.mailbox.values(order.mailbox_slot)[own] = command;
    }
    return is_finite;
  }

  TAU0_DEVICE void describe(const Order& order) noexcept {
    Arithmetic<Gpu>::describe(arguments_.workspace, arguments_.tables[order.bank], notes().weights.data(),
                              arguments_.loop.commands.slopes(order.slot).data(),
                              index() * Gpu::thread_count() + Gpu::thread_index(), workers() * Gpu::thread_count());
    answer<Scope::system>();
    get_ready();
  }

  TAU0_DEVICE void update_history(const Order& order) const noexcept {
    FilterHistory<BlockHands<Gpu>>{.workspace = arguments_.workspace,
                                   .tables = arguments_.tables[order.bank],
                                   .product = product_,
                                   .state = arguments_.states[order.state],
                                   .first = first_row_,
                                   .end = first_row_ + rows_}
        .run(static_cast<Phase>(order.first_band), static_cast<HistoryUpdate>(order.end_band));
    answer<Scope::device>();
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
