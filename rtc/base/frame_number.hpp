// Arithmetic on frame numbers, which have 32 bits and wrap. Real-time, on the CPU or the GPU.
#pragma once

#include <cstdint>

namespace tau0 {

/// How far frame number `to` lies ahead of `from`, across the wrap.
constexpr std::int32_t frames_between(std::uint32_t from, std::uint32_t to) noexcept {
  return static_cast<std::int32_t>(to - from);
}

}  // namespace tau0
