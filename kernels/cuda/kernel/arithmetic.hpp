// The multiply and the control law for one GPU thread, as the persistent kernel and the launched steps both do them.
#pragma once

#include <cmath>

#include "kernels/cuda/kernel/protocol.hpp"

namespace tau0::gpu {

template <class Gpu>
struct Arithmetic {
  static constexpr std::uint32_t loads_in_flight = 8;

  TAU0_DEVICE static std::uint32_t lane() noexcept { return Gpu::thread_index() % warp_size; }
  TAU0_DEVICE static std::uint32_t warp() noexcept { return Gpu::thread_index() / warp_size; }
  TAU0_DEVICE static std::uint32_t warps() noexcept { return Gpu::thread_count() / warp_size; }

  TAU0_DEVICE static std::uint32_t to_chunks(Precision precision, std::uint32_t columns) noexcept {
    return round_up(columns, band_alignment) / (precision == Precision::f32 ? 4 : 8);
  }

  /// Adds the product of a row's chunk number `index` and its slopes.
  template <Precision P>
  TAU0_DEVICE static float add_chunk(Chunk entries, const Chunk* slopes, std::uint32_t index, float sum) noexcept {
    if constexpr (P == Precision::f32) {
      const Chunk s = slopes[index];
      sum = fmaf(Gpu::as_float(entries.a), Gpu::as_float(s.a), sum);
      sum = fmaf(Gpu::as_float(entries.b), Gpu::as_float(s.b), sum);
      sum = fmaf(Gpu::as_float(entries.c), Gpu::as_float(s.c), sum);
      return fmaf(Gpu::as_float(entries.d), Gpu::as_float(s.d), sum);
    } else {
      const Chunk low = slopes[std::size_t{2} * index];
      const Chunk high = slopes[std::size_t{2} * index + 1];
      sum = add_halves(entries.a, low.a, low.b, sum);
      sum = add_halves(entries.b, low.c, low.d, sum);
      sum = add_halves(entries.c, high.a, high.b, sum);
      return add_halves(entries.d, high.c, high.d, sum);
    }
  }

  /// Calls `use(chunk, index)` for every `step`th chunk of global memory from `first`, with several loads in flight.
  template <class Index, class Use>
  TAU0_DEVICE static void stream(const Chunk* from, Index first, Index end, Index step, Use use) noexcept {
    for (Index c = first; c < end; c += loads_in_flight * step) {
      std::array<Chunk, loads_in_flight> loaded{};
      TAU0_UNROLL
      for (std::uint32_t k = 0; k < loads_in_flight; ++k) {
        if (c + k * step < end) loaded[k] = Gpu::load_chunk(from + (c + k * step));
      }
      TAU0_UNROLL
      for (std::uint32_t k = 0; k < loads_in_flight; ++k) {
        if (c + k * step < end) use(loaded[k], c + k * step);
      }
    }
  }

  /// For a whole warp: the sum of a band's weights.
  TAU0_DEVICE static float weight_of(const Workspace& workspace, const Band& band) noexcept {
    const auto* weights = reinterpret_cast<const Chunk*>(workspace.weights + band.first_subaperture);
    float sum = 0;
    for (std::uint32_t c = lane(); c < divide_up(band.subapertures, 4U); c += warp_size) {
      const Chunk w = Gpu::load_chunk(weights + c);
      sum += (Gpu::as_float(w.a) + Gpu::as_float(w.b)) + (Gpu::as_float(w.c) + Gpu::as_float(w.d));
    }
    return Gpu::warp_sum(std::array{sum})[0];
  }

  struct Move {
    float command;
    bool is_finite;
  };

  /// For actuator `a`, whose sum for sensor s is at `sums[s * stride]`. It writes the next state and last command.
  TAU0_DEVICE static Move control(const Workspace& workspace, const float* tables, const float* weights,
                                  const float* sums, std::size_t stride, std::uint32_t a, const FrameParameters& cue,
                                  const float* state, float* next_state) noexcept {
    const TableLayout& at = workspace.at;
    float correction = -tables[at.bias + a];
    for (std::size_t s = 0; s < workspace.sensors.size(); ++s) {
      const SensorLayout& sensor = workspace.sensors[s];
      correction =
          fmaf(sums[s * stride] * flux_factor(sensor, weights[s], tables), tables[sensor.row_scale + a], correction);
    }
    float base = tables[at.base + a];
    if (cue.disturbance != nullptr) base += cue.disturbance[a];
    const float limit = tables[at.limit + a];
    const float step = tables[at.step + a];
    const float last = state[at.memory_stride + a];
    const float old_state = state[a];
    const bool is_idle = tables[TableLayout::is_idle] != 0;
    const float minus_gain = -tables[TableLayout::gain] * cue.gain_share;
    float next = fmaf(minus_gain, correction, tables[TableLayout::keep] * old_state);
    if (tables[TableLayout::has_history] != 0) {
      const float input = minus_gain * (correction + workspace.past[at.of(Past::lead) + a]);
      workspace.past[at.of(Past::newest) + a] = input;
      next = fmaf(tables[at.direct + a], input, workspace.past[at.of(Past::carry) + a]);
    }
    const float wanted = base + (is_idle ? old_state : next);
    const float command = fmaxf(fminf(fmaxf(fminf(wanted, last + step), last - step), limit), -limit);
    const float new_state = is_idle ? old_state : command - base;
    next_state[a] = new_state;
    next_state[at.memory_stride + a] = command;
    return {command, is_finite(wanted) && is_finite(new_state)};
  }

  /// For the `count` threads that share the work, of which this is number `thread`.
  TAU0_DEVICE static void describe(const Workspace& workspace, const float* tables, const float* weights, float* slopes,
                                   std::uint32_t thread, std::uint32_t count) noexcept {
    for (std::size_t s = 0; s < workspace.sensors.size(); ++s) {
      const SensorLayout& sensor = workspace.sensors[s];
      const float factor = flux_factor(sensor, weights[s], tables);
      for (std::uint32_t i = sensor.first_slope + thread; i < sensor.first_slope + sensor.slopes; i += count) {
        slopes[i] = workspace.slope(i, sensor, factor, tables);
      }
    }
  }

 private:
  TAU0_DEVICE static float add_halves(std::uint32_t pair, std::uint32_t first_slope, std::uint32_t second_slope,
                                      float sum) noexcept {
    const auto [first, second] = Gpu::as_halves(pair);
    return fmaf(second, Gpu::as_float(second_slope), fmaf(first, Gpu::as_float(first_slope), sum));
  }
};

/// For FilterHistory: a block's threads, which sum in warps.
template <class Gpu>
struct BlockHands {
  using Base = Arithmetic<Gpu>;

  TAU0_DEVICE static std::uint32_t index() noexcept { return Gpu::thread_index(); }
  TAU0_DEVICE static std::uint32_t count() noexcept { return Gpu::thread_count(); }
  TAU0_DEVICE static std::uint32_t group() noexcept { return Base::warp(); }
  TAU0_DEVICE static std::uint32_t groups() noexcept { return Base::warps(); }
  TAU0_DEVICE static bool speaks() noexcept { return Base::lane() == 0; }

  TAU0_DEVICE static float dot(const float* row, const float* vector, std::size_t size) noexcept {
    float sum = 0;
    Base::stream(reinterpret_cast<const Chunk*>(row), Base::lane(), static_cast<std::uint32_t>(size / 4), warp_size,
                 [&](Chunk chunk, std::uint32_t c) {
                   sum =
                       Base::template add_chunk<Precision::f32>(chunk, reinterpret_cast<const Chunk*>(vector), c, sum);
                 });
    return Gpu::warp_sum(std::array{sum})[0];
  }

  TAU0_DEVICE static float sum(const float* values, std::uint32_t size) noexcept {
    constexpr std::uint32_t in_flight = 8;
    float own = 0;
    for (std::uint32_t i = Base::lane(); i < size; i += in_flight * warp_size) {
      std::array<float, in_flight> loaded{};
      TAU0_UNROLL
      for (std::uint32_t k = 0; k < in_flight; ++k)
        loaded[k] = i + k * warp_size < size ? values[i + k * warp_size] : 0;
      TAU0_UNROLL
      for (const float value : loaded) own += value;
    }
    return Gpu::warp_sum(std::array{own})[0];
  }
};

}  // namespace tau0::gpu
