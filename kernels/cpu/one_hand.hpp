// The `Hands` of a FilterHistory on the processor.
#pragma once

#include <numeric>

#include "kernels/cpu/routines.hpp"

namespace tau0::cpu {

/// A thread works on its actuators alone.
struct OneHand {
  decltype(Routines::dot) dot;

  static constexpr std::uint32_t index() noexcept { return 0; }
  static constexpr std::uint32_t count() noexcept { return 1; }
  static constexpr std::uint32_t group() noexcept { return 0; }
  static constexpr std::uint32_t groups() noexcept { return 1; }
  static constexpr bool speaks() noexcept { return true; }
  static float sum(const float* values, std::uint32_t size) noexcept {
    return static_cast<float>(std::accumulate(values, values + size, 0.0));
  }
};

}  // namespace tau0::cpu
