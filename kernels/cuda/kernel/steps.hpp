// Ordinary kernels, each one step of a frame, for the modes that launch them frame by frame. A sensor is one band.
// Real-time.
#pragma once

#include "kernels/cuda/kernel/measure.hpp"
#include "kernels/cuda/kernel/modes.hpp"
#include "kernels/cuda/queue.hpp"

namespace tau0::gpu {

template <class Gpu>
class Steps : Arithmetic<Gpu> {
 public:
  TAU0_DEVICE explicit Steps(const StepArguments& arguments) noexcept : in_(arguments) {}

  TAU0_DEVICE void run() const noexcept {
    switch (in_.step) {
      case Step::backgrounds: return find_backgrounds();
      case Step::measure: return measure();
      case Step::filter: return filter();
      case Step::multiply: return with_precision(in_.precision, [this](auto format) { this->multiply(format); });
      case Step::control: return control();
      case Step::project: return project();
      case Step::write_slopes: return write_slopes();
      case Step::update_history: return update_history();
      case Step::read: return read();
    }
  }

 private:
  using Base = Arithmetic<Gpu>;

  TAU0_DEVICE static std::uint32_t thread() noexcept {
    return Gpu::block_index() * Gpu::thread_count() + Gpu::thread_index();
  }
  TAU0_DEVICE static std::uint32_t threads() noexcept { return Gpu::block_count() * Gpu::thread_count(); }

  TAU0_DEVICE void find_backgrounds() const noexcept {
    const Workspace& workspace = in_.workspace;
    for (std::uint32_t s = thread() / warp_size; s < workspace.sensors.size(); s += threads() / warp_size) {
      if (workspace.sensors[s].background != 0)
        find_background<Gpu>(workspace.sensors[s], in_.pixels[s], in_.bank.tables, workspace.backgrounds[s]);
    }
  }

  TAU0_DEVICE void measure() const noexcept {
    for (const Band& band : in_.bands) {
      measure_band<Gpu, Instance::general>(in_.workspace.band_work(band, in_.pixels[band.sensor], in_.bank.tables),
                                           thread() / warp_size, threads() / warp_size);
    }
  }

  TAU0_DEVICE void filter() const noexcept {
    for (const Band& band : in_.bands) {
      if (in_.workspace.sensors[band.sensor].filter == 0) continue;
      filter_band(in_.workspace, in_.bank.tables, *in_.inputs, band, in_.workspace.columns + band.first_column,
                  in_.filtered + band.first_column, thread(), threads());
    }
  }

  template <class Format>
  TAU0_DEVICE void multiply(Format format) const noexcept {
    const auto* slopes = reinterpret_cast<const Chunk*>(in_.band_slopes);
    for (std::uint32_t row = thread() / warp_size; row < in_.outputs; row += threads() / warp_size) {
      const Chunk* entries =
          in_.bank.matrix + row * in_.row_chunks + Base::to_chunks(in_.precision, in_.band.first_column);
      float sum = 0;
      Base::stream(entries, Base::lane(), Base::to_chunks(in_.precision, in_.band.columns), warp_size,
                   [&](Chunk chunk, std::uint32_t c) { sum = Base::add_chunk(format, chunk, slopes, c, sum); });
      sum = Gpu::warp_sum(std::array{sum})[0];
      if (Base::lane() == 0) in_.sums[in_.band.sensor * in_.outputs + row] = sum;
    }
  }

  /// For the whole block: each sensor's weight.
  [[nodiscard]] TAU0_DEVICE SensorSums weigh() const noexcept {
    auto* weights = reinterpret_cast<WeightSums*>(Gpu::shared_memory());
    for (std::size_t b = Base::warp(); b < in_.bands.size(); b += Base::warps()) {
      const Band& band = in_.bands[b];
      const WeightSums weight =
          Base::sum_weights(reinterpret_cast<const Chunk*>(in_.workspace.weights + band.first_subaperture), band,
                            in_.workspace.light_cap(band, in_.bank.tables));
      if (Base::lane() == 0) weights[band.sensor] = weight;
    }
    Gpu::sync_block();
    return {in_.workspace.sensors, weights, in_.bank.tables, *in_.inputs};
  }

  TAU0_DEVICE void control() const noexcept {
    if (Gpu::block_index() * Gpu::thread_count() >= in_.outputs) return;
    LawWork law = in_.workspace.law_work(in_.bank.tables, *in_.frame_parameters, in_.state, in_.next_state);
    const SensorSums light = weigh();
    if (is_modal()) law.frame = law.frame.for_modes();
    if (thread() == 0) *in_.verdict = light.check();
    for (std::uint32_t a = thread(); a < in_.outputs; a += threads()) {
      const auto command = control_output(law, light, in_.sums + a, in_.outputs, a);
      if (!is_modal()) in_.command[a] = command.is_finite ? command.value : NAN;
      if (is_modal() && !command.is_finite) in_.next_state[a] = NAN;  // It reaches the command through the projection.
    }
  }

  [[nodiscard]] TAU0_DEVICE bool is_modal() const noexcept { return in_.modal.modes > 0; }
  [[nodiscard]] TAU0_DEVICE ModalStages<Gpu> modal_stages() const noexcept {
    return {in_.modal, in_.workspace, in_.bank.tables, in_.matrix_bank, Gpu::block_index(), Gpu::block_count()};
  }

  TAU0_DEVICE void project() const noexcept {
    // The frame's parameters are in host memory, so a block without actuators must not read them.
    if (Gpu::block_index() * divide_up(in_.modal.actuators, Gpu::block_count()) >= in_.modal.actuators) return;
    modal_stages().control(
        *in_.frame_parameters, in_.next_state, in_.state_index,
        [&](std::uint32_t a, ActuatorCommand command) { in_.command[a] = command.is_finite ? command.value : NAN; });
  }

  TAU0_DEVICE void write_slopes() const noexcept {
    const SensorSums light = weigh();
    export_slopes(in_.workspace, light, in_.slopes, thread(), threads());
    advance_sensor_filters(in_.workspace, light, thread(), threads());
    export_residuals(in_.workspace, in_.bank.tables,
                     {in_.coefficients + std::size_t{2} * in_.modal.modes, std::size_t{2} * in_.outputs}, thread(),
                     threads());
    if (is_modal()) modal_stages().finish(in_.state, in_.coefficients);
  }

  TAU0_DEVICE void update_history() const noexcept {
    if (is_modal())
      return modal_stages().update_history(in_.phase, in_.history_update, in_.product, in_.predictor, in_.state_index,
                                           in_.state);
    const std::uint32_t rows = divide_up(in_.outputs, Gpu::block_count());
    update_filter_history(
        BlockThreads<Gpu>{},
        {in_.workspace, in_.bank.tables, in_.product, in_.state, in_.workspace.delayed_state(), in_.predictor},
        in_.phase, in_.history_update, Gpu::block_index() * rows, (Gpu::block_index() + 1) * rows);
  }

  TAU0_DEVICE void read() const noexcept {
    std::uint32_t bits = 0;
    Base::stream(in_.bank.matrix, std::size_t{thread()}, in_.outputs * in_.row_chunks, std::size_t{threads()},
                 [&](Chunk chunk, std::size_t /*index*/) { bits |= chunk.a | chunk.b | chunk.c | chunk.d; });
    if (thread() < in_.outputs) in_.sums[thread()] = Gpu::as_float(bits);
  }

  const StepArguments& in_;
};

}  // namespace tau0::gpu
