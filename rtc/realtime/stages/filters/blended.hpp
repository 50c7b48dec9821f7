// The filter of a loop in which the predictor or a plug-in stands in for the integrator. The integrator still runs: it
// has the outputs that are not replaced, and what the frame's share leaves of the others. Real-time, on the CPU or the
// GPU.
#pragma once

#include "rtc/realtime/stages/filters/iir.hpp"

namespace tau0 {

template <Lanes L>
class BlendedFilter {
 public:
  using Floats = typename L::Floats;
  static constexpr bool is_frozen = false;

  TAU0_DEVICE explicit BlendedFilter(const LawWork& work) noexcept : integrator_(work), work_(work) {}

  [[nodiscard]] TAU0_DEVICE Floats apply(std::size_t a, Floats correction, Floats state) const noexcept {
    const Floats share = L::splat(work_.frame.replaced_share) * L::load(work_.tables + work_.layout.is_replaced + a);
    const Floats replacement = L::fma(-L::load(work_.tables + work_.layout.newest + a), correction,
                                      L::load(work_.row(HistoryRow::replacement) + a));
    const Floats integrated = integrator_.apply(a, correction, state);
    L::store(work_.row(HistoryRow::correction) + a, correction);
    // Without a share, the replacement may be anything.
    return L::fma(share, L::keep(share > 0.0F, replacement), (L::splat(1) - share) * integrated);
  }

 private:
  IirFilter<L> integrator_;
  const LawWork& work_;
};

}  // namespace tau0
