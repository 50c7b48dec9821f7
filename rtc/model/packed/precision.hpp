// The choice among the formats of a packed matrix. The packer and each engine overload on the format's type, so a new
// one does not compile until all of them handle it.
#pragma once

#include <algorithm>
#include <cmath>

#include "rtc/model/kinds.hpp"
#include "rtc/model/packed/precisions/f16.hpp"
#include "rtc/model/packed/precisions/f32.hpp"

namespace tau0 {

/// The power of two by which a row is divided as it is packed, if this is its largest magnitude.
template <class Format>
int scale_exponent(float largest) noexcept {
  if constexpr (Format::is_scaled) {
    if (largest > 0) return std::max(std::ilogb(largest) - Format::largest_exponent, -126);
  }
  return 0;
}

/// Calls `action` with the format of that precision.
template <class Action>
TAU0_DEVICE void with_precision(Precision precision, Action action) {
  switch (precision) {
    case Precision::compressed:  // Never given: such a matrix names the format of its entries.
    case Precision::f32: return action(F32{});
    case Precision::f16: return action(F16{});
  }
}

}  // namespace tau0
