// The end of the reconstruct stage. An engine does the matrix-vector multiply (MVM) band by band, into a sum for each
// sensor; this adds those up to R·s. Real-time, on the CPU or the GPU.
#pragma once

#include "rtc/realtime/stages/workspace.hpp"

namespace tau0 {

/// One sensor's part of R·s, from some actuator on.
struct SensorTerm {
  const float* sums;
  const float* row_scale;
  float factor;                 ///< With 0, the sums need not be finite.
  const float* bias = nullptr;  ///< If it is not in the tables' common one.
  float share = 0;              ///< Of that.
};

/// For the actuators from `a` on. `term_of(s)` gives the SensorTerm of sensor s from that actuator on.
template <Lanes L, class TermOf>
TAU0_DEVICE typename L::Floats reconstruct(const LawWork& work, std::uint32_t a, std::size_t sensors,
                                           TermOf term_of) noexcept {
  typename L::Floats correction = -L::load(work.tables + work.layout.bias + a);
  for (std::size_t s = 0; s < sensors; ++s) {
    const SensorTerm term = term_of(s);
    if (term.bias != nullptr) correction -= L::load(term.bias) * term.share;
    if (term.factor != 0) correction = L::fma(L::load(term.sums) * term.factor, L::load(term.row_scale), correction);
  }
  return correction;
}

}  // namespace tau0
