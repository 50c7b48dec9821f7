// Ordinary kernels, each one step of a frame, for the modes that launch them frame by frame. A sensor is one band.
#pragma once

#include "kernels/cuda/kernel/arithmetic.hpp"
#include "kernels/cuda/kernel/measure.hpp"
#include "kernels/cuda/queue.hpp"

namespace tau0::gpu {

template <class Gpu>
class Steps : Arithmetic<Gpu> {
 public:
  TAU0_DEVICE explicit Steps(const StepArguments& arguments) noexcept : in_(arguments) {}

  TAU0_DEVICE void run() const noexcept {
    switch (in_.step) {
      case Step::measure: return measure();
      case Step::multiply:
        return in_.precision == Precision::f32 ? multiply<Precision::f32>() : multiply<Precision::f16>();
      case Step::control: return control();
      case Step::describe:
        return Base::describe(in_.workspace, in_.bank.tables, weigh(), in_.slopes, thread(), threads());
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

  TAU0_DEVICE void measure() const noexcept {
    for (const Band& band : in_.bands) {
      const BandWork work = in_.workspace.work_for(band, in_.pixels[band.sensor], in_.bank.tables);
      with_pixel_type(work.sensor->pixel_type, [&](auto pixel) {
        Measurer<Gpu, decltype(pixel)>(work).run(thread() / warp_size, threads() / warp_size);
      });
    }
  }

  template <Precision P>
  TAU0_DEVICE void multiply() const noexcept {
    const auto* slopes = reinterpret_cast<const Chunk*>(in_.workspace.columns + in_.band.first_column);
    for (std::uint32_t row = thread() / warp_size; row < in_.actuators; row += threads() / warp_size) {
      const Chunk* entries = in_.bank.matrix + row * in_.row_chunks + Base::to_chunks(P, in_.band.first_column);
      float sum = 0;
      Base::stream(entries, Base::lane(), Base::to_chunks(P, in_.band.columns), warp_size,
                   [&](Chunk chunk, std::uint32_t c) { sum = Base::template add_chunk<P>(chunk, slopes, c, sum); });
      sum = Gpu::warp_sum(std::array{sum})[0];
      if (Base::lane() == 0) in_.sums[in_.band.sensor * in_.actuators + row] = sum;
    }
  }

  /// For the whole block: each sensor's weight.
  [[nodiscard]] TAU0_DEVICE const float* weigh() const noexcept {
    auto* weights = reinterpret_cast<float*>(Gpu::shared_memory());
    for (std::size_t b = Base::warp(); b < in_.bands.size(); b += Base::warps()) {
      const float weight = Base::weight_of(in_.workspace, in_.bands[b]);
      if (Base::lane() == 0) weights[in_.bands[b].sensor] = weight;
    }
    Gpu::sync_block();
    return weights;
  }

  TAU0_DEVICE void control() const noexcept {
    if (Gpu::block_index() * Gpu::thread_count() >= in_.actuators) return;
    const FrameParameters cue = *in_.cue;
    const float* weights = weigh();
    if (thread() == 0) *in_.verdict = judge(in_.workspace.sensors, weights, in_.bank.tables);
    for (std::uint32_t a = thread(); a < in_.actuators; a += threads()) {
      const auto move = Base::control(in_.workspace, in_.bank.tables, weights, in_.sums + a, in_.actuators, a, cue,
                                      in_.state, in_.next_state);
      in_.command[a] = move.is_finite ? move.command : NAN;
    }
  }

  TAU0_DEVICE void update_history() const noexcept {
    const std::uint32_t rows = divide_up(in_.actuators, Gpu::block_count());
    FilterHistory<BlockHands<Gpu>>{.workspace = in_.workspace,
                                   .tables = in_.bank.tables,
                                   .product = in_.product,
                                   .state = in_.state,
                                   .first = Gpu::block_index() * rows,
                                   .end = (Gpu::block_index() + 1) * rows}
        .run(in_.phase, in_.recall);
  }

  TAU0_DEVICE void read() const noexcept {
    std::uint32_t bits = 0;
    Base::stream(in_.bank.matrix, std::size_t{thread()}, in_.actuators * in_.row_chunks, std::size_t{threads()},
                 [&](Chunk chunk, std::size_t /*index*/) { bits |= chunk.a | chunk.b | chunk.c | chunk.d; });
    if (thread() < in_.actuators) in_.sums[thread()] = Gpu::as_float(bits);
  }

  const StepArguments& in_;
};

}  // namespace tau0::gpu
