// Runs the control law, a vector of actuators at a time. Real-time.
#pragma once

#include "kernels/cpu/routines.hpp"
#include "kernels/cpu/simd.hpp"
#include "rtc/realtime/stages/control_law.hpp"

namespace tau0::cpu {

template <class V>
typename V::Floats correction_at(const ControlWork& work, std::uint32_t a) noexcept {
  return reconstruct<V>(work.law, a, work.sensors, [&](std::size_t s) {
    const SensorTerm& term = work.terms[s];
    return SensorTerm{term.sums + a, term.row_scale + a, term.factor, term.bias == nullptr ? nullptr : term.bias + a,
                      term.share};
  });
}

template <class Isa>
[[gnu::flatten]] void find_correction(const ControlWork& given) noexcept {
  const ControlWork work = given;
  using V = Simd<Isa>;
  for (std::uint32_t a = work.first; a < work.end; a += V::lanes) V::store(work.command + a, correction_at<V>(work, a));
}

template <class Isa>
[[gnu::flatten]] bool control(const ControlWork& given) noexcept {
  const ControlWork work = given;  // A copy, so that the compiler need not read it again after each store.
  using V = Simd<Isa>;
  typename V::Floats fault{};
  with_filter<V>(work.law, [&](const auto& filter) {
    for (std::uint32_t a = work.first; a < work.end; a += V::lanes) {
      V::store(work.command + a,
               ControlLaw<V>(work.law, a).apply(work.law, filter, a, correction_at<V>(work, a), fault));
    }
  });
  return V::sum_lanes(fault) == 0;
}

}  // namespace tau0::cpu
