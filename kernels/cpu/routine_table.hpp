// Instantiates every routine for one instruction set.
#pragma once

#include "kernels/cpu/control.hpp"
#include "kernels/cpu/measure.hpp"
#include "kernels/cpu/multiply.hpp"
#include "kernels/cpu/rows.hpp"
#include "kernels/cpu/strips.hpp"

namespace tau0::cpu {

/// `Isa` is for what goes subaperture by subaperture, and `Wide` for all that lies in long runs.
template <class Isa, class Wide = Isa>
constexpr Routines routine_table(const char* name) noexcept {
  return {name,
          measure<Isa, Wide>,
          sum<Isa>,
          multiply<Wide>,
          multiply_strips<Wide>,
          add_rows<Wide>,
          fold_rows<Wide>,
          control<Wide>,
          find_correction<Wide>,
          dot<Wide>,
          dot_picked<Wide>,
          read<Wide>};
}

}  // namespace tau0::cpu
