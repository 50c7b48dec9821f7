// IEEE half precision, for the values that a packed matrix holds: zero, or normal and in range.
#pragma once

#include <bit>
#include <cstdint>

namespace tau0 {

/// Rounds to the nearest half, ties to even. What would be subnormal becomes zero. Needs |value| < 65520.
constexpr std::uint16_t to_half(float value) noexcept {
  constexpr std::uint32_t exponent_shift = (127 - 15) << 23;
  constexpr std::uint32_t smallest_normal = exponent_shift + (1 << 23);
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const std::uint32_t magnitude = bits & 0x7fff'ffffU;
  const std::uint32_t rounded = (magnitude - exponent_shift + 0xfffU + (magnitude >> 13 & 1U)) >> 13;
  return static_cast<std::uint16_t>(magnitude < smallest_normal ? 0U : rounded | (bits >> 16 & 0x8000U));
}

constexpr float from_half(std::uint16_t half) noexcept {
  return std::bit_cast<float>((half & 0x7fffU) << 13 | (half & 0x8000U) << 16) * 0x1p112F;
}

}  // namespace tau0
