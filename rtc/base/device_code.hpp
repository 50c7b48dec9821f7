// What a header needs in order to compile both for the processor and, under nvcc, into the GPU kernel.
// Small shared functions are constexpr, which both accept; shared templates are marked TAU0_DEVICE.
#pragma once

#include <cstddef>

#ifdef __CUDACC__
#define TAU0_DEVICE __device__ __forceinline__
#define TAU0_UNROLL _Pragma("unroll")
#else
#define TAU0_DEVICE inline
#define TAU0_UNROLL
#endif

namespace tau0 {

constexpr std::size_t cache_line_bytes = 64;

template <class T>
constexpr T divide_up(T value, T divisor) noexcept {
  return (value + divisor - 1) / divisor;
}

template <class T>
constexpr T round_up(T value, T multiple) noexcept {
  return divide_up(value, multiple) * multiple;
}

/// Zero for a finite value and NaN for any other. Added to a result, it carries a fault past a max or a clamp.
template <class T>
constexpr T poison(T value) noexcept {
  return value * 0.0F;
}

constexpr bool is_finite(float value) noexcept {
  return poison(value) == 0.0F;
}

}  // namespace tau0
