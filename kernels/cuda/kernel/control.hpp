// Runs the control law, a thread for each actuator, and the filter's history, as the persistent kernel and the launched
// steps both do. Real-time.
#pragma once

#include "kernels/cuda/kernel/arithmetic.hpp"
#include "rtc/realtime/stages/control_law.hpp"
#include "rtc/realtime/stages/scalar_lanes.hpp"
#include "rtc/realtime/stages/sensor_filter.hpp"

namespace tau0::gpu {

struct ActuatorCommand {
  float value;
  bool is_finite;
};

using ScalarLaw = ControlLaw<ScalarLanes>;

TAU0_DEVICE ActuatorCommand control_output(const LawWork& law, const ScalarLaw& own, std::uint32_t a,
                                           float correction) noexcept {
  float command = 0;
  float fault = 0;
  with_filter<ScalarLanes>(law, [&](const auto& filter) { command = own.apply(law, filter, a, correction, fault); });
  return {command, fault == 0};
}

/// For the matrix's output `a`, whose sum for sensor s is at `sums[s * stride]`.
TAU0_DEVICE ActuatorCommand control_output(const LawWork& law, const SensorSums& light, const float* sums,
                                           std::size_t stride, std::uint32_t a) noexcept {
  const auto term_of = [&](std::size_t s) {
    const SensorLayout& sensor = light.sensors[s];
    return SensorTerm{sums + s * stride, law.tables + sensor.row_scale + a, light.factor(s),
                      sensor.bias != 0 ? law.tables + sensor.bias + a : nullptr, light.share(s)};
  };
  return control_output(law, ScalarLaw(law, a), a, reconstruct<ScalarLanes>(law, a, light.sensors.size(), term_of));
}

/// For a whole block: what a new set does to the state from `first` to `end`.
template <class Gpu>
TAU0_DEVICE void adopt_state(const LoopParameters& parameters, const float* tables, const TableLayout& at, float* state,
                             std::uint32_t first, std::uint32_t end) noexcept {
  for (std::uint32_t a = first + Gpu::thread_index(); a < end; a += Gpu::thread_count()) {
    if (parameters.resumes) {
      state[a] = tables[at.resumed + a];
      state[at.stride + a] = tables[at.resumed + at.stride + a];
    }
    if (parameters.clears_state()) state[a] = 0;
  }
}

/// For `update_filter_history`: a block's threads, which sum in warps.
template <class Gpu>
struct BlockThreads {
  using Base = Arithmetic<Gpu>;

  TAU0_DEVICE static std::uint32_t index() noexcept { return Gpu::thread_index(); }
  TAU0_DEVICE static std::uint32_t count() noexcept { return Gpu::thread_count(); }
  TAU0_DEVICE static std::uint32_t group() noexcept { return Base::warp(); }
  TAU0_DEVICE static std::uint32_t groups() noexcept { return Base::warps(); }
  TAU0_DEVICE static bool is_first_of_group() noexcept { return Base::lane() == 0; }

  TAU0_DEVICE static float dot(const float* row, const float* vector, std::size_t size) noexcept {
    float sum = 0;
    Base::stream(reinterpret_cast<const Chunk*>(row), Base::lane(), static_cast<std::uint32_t>(size / 4), warp_size,
                 [&](Chunk chunk, std::uint32_t c) {
                   sum = Base::add_chunk(F32{}, chunk, reinterpret_cast<const Chunk*>(vector), c, sum);
                 });
    return Gpu::warp_sum(std::array{sum})[0];
  }

  TAU0_DEVICE static float dot_picked(const float* weights, const float* rows, const float* picks,
                                      std::uint32_t count) noexcept {
    constexpr std::uint32_t row_chunks = predictor_depth / 4;
    constexpr std::uint32_t in_flight = 4;
    const std::uint32_t end = count * row_chunks;
    float sum = 0;
    for (std::uint32_t first = Base::lane(); first < end; first += in_flight * warp_size) {
      std::array<std::uint32_t, in_flight> places{};
      std::array<Chunk, in_flight> own{};
      TAU0_UNROLL
      for (std::uint32_t k = 0, c = first; k < in_flight; ++k, c += warp_size) {
        places[k] = static_cast<std::uint32_t>(picks[std::min(c, end - 1) / row_chunks]) * row_chunks + c % row_chunks;
        if (c < end) own[k] = Gpu::load_chunk(reinterpret_cast<const Chunk*>(weights) + c);
      }
      TAU0_UNROLL
      for (std::uint32_t k = 0; k < in_flight; ++k)
        sum = Base::add_chunk(F32{}, own[k], reinterpret_cast<const Chunk*>(rows), places[k], sum);
    }
    return Gpu::warp_sum(std::array{sum})[0];
  }

  template <class Term>
  TAU0_DEVICE static float sum(std::uint32_t size, Term term) noexcept {
    constexpr std::uint32_t in_flight = 8;
    float own = 0;
    for (std::uint32_t i = Base::lane(); i < size; i += in_flight * warp_size) {
      std::array<float, in_flight> loaded{};
      TAU0_UNROLL
      for (std::uint32_t k = 0; k < in_flight; ++k) loaded[k] = i + k * warp_size < size ? term(i + k * warp_size) : 0;
      TAU0_UNROLL
      for (const float value : loaded) own += value;
    }
    return Gpu::warp_sum(std::array{own})[0];
  }
};

}  // namespace tau0::gpu
