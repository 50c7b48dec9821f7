// The control law, a vector of actuators at a time.
#pragma once

#include "kernels/cpu/routines.hpp"
#include "kernels/cpu/simd.hpp"

namespace tau0::cpu {

template <class Isa, bool LooksBack>
bool control_by(const ControlWork& work) noexcept {
  using V = Simd<Isa>;
  using Floats = typename V::Floats;
  const float* tables = work.tables;
  const Floats keep = V::splat(tables[TableLayout::keep]);
  const Floats minus_gain = V::splat(-tables[TableLayout::gain] * work.cue.gain_share);
  const bool is_idle = !LooksBack && tables[TableLayout::is_idle] != 0;
  const auto clamp = [](Floats value, Floats least, Floats most) {
    const Floats capped = value < most ? value : most;
    return capped > least ? capped : least;
  };

  Floats fault{};
  for (std::uint32_t a = work.first; a < work.end; a += V::lanes) {
    Floats correction = -V::load(tables + work.at->bias + a);
    for (std::size_t s = 0; s < work.sensors; ++s) {
      const SensorTerm& term = work.terms[s];
      correction = V::fma(V::load(term.sums + a) * term.flux_factor, V::load(term.row_scale + a), correction);
    }
    Floats base = V::load(tables + work.at->base + a);
    if (work.cue.disturbance != nullptr) base += V::load(work.cue.disturbance + a);
    const Floats limit = V::load(tables + work.at->limit + a);
    const Floats step = V::load(tables + work.at->step + a);
    const Floats last = V::load(work.state + work.at->memory_stride + a);
    const Floats old_state = V::load(work.state + a);
    Floats next;
    if constexpr (LooksBack) {
      const Floats input = minus_gain * (correction + V::load(work.past + work.at->of(Past::lead) + a));
      V::store(work.past + work.at->of(Past::newest) + a, input);
      next = V::fma(V::load(tables + work.at->direct + a), input, V::load(work.past + work.at->of(Past::carry) + a));
    } else {
      next = V::fma(minus_gain, correction, keep * old_state);
    }
    const Floats wanted = base + (is_idle ? old_state : next);
    const Floats command = clamp(clamp(wanted, last - step, last + step), -limit, limit);
    const Floats state = is_idle ? old_state : command - base;
    fault = V::taint(V::taint(fault, wanted), state);
    V::store(work.command + a, command);
    V::store(work.next_state + a, state);
    V::store(work.next_state + work.at->memory_stride + a, command);
  }
  return V::sum_lanes(fault) == 0;
}

template <class Isa>
bool control(const ControlWork& work) noexcept {
  // An idle law has no use for the past, and a running one that looks back then none for the old state.
  const bool has_history = work.tables[TableLayout::has_history] != 0 && work.tables[TableLayout::is_idle] == 0;
  return has_history ? control_by<Isa, true>(work) : control_by<Isa, false>(work);
}

}  // namespace tau0::cpu
