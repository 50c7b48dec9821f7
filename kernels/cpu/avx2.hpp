// The instruction set AVX2 with FMA and F16C. `Build` is a type of the including file's own, so that no function is
// shared between files that are compiled for different processors.
#pragma once

#include <immintrin.h>

#include <cstdint>

namespace tau0::cpu {

template <class Build>
struct Avx2 {
  using Floats = float __attribute__((vector_size(32)));
  using Ints = std::int32_t __attribute__((vector_size(32)));
  static constexpr std::uint32_t lanes = 8;
  static constexpr std::uint32_t streams = 4;

  static Floats splat(float value) noexcept { return _mm256_set1_ps(value); }
  static Floats fma(Floats a, Floats b, Floats c) noexcept { return _mm256_fmadd_ps(a, b, c); }
  static Floats positive_part(Floats values) noexcept { return _mm256_max_ps(values, _mm256_setzero_ps()); }

  static Floats load_pixels(const std::uint8_t* from) noexcept {
    return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadu_si64(from)));
  }
  static Floats load_pixels(const std::uint16_t* from) noexcept {
    return _mm256_cvtepi32_ps(_mm256_cvtepu16_epi32(load_16_bytes(from)));
  }
  static Floats load_pixels(const std::int16_t* from) noexcept {
    return _mm256_cvtepi32_ps(_mm256_cvtepi16_epi32(load_16_bytes(from)));
  }
  static Floats load_pixels(const float* from) noexcept { return _mm256_loadu_ps(from); }
  static Floats load_halves(const std::uint16_t* from) noexcept { return _mm256_cvtph_ps(load_16_bytes(from)); }

  template <std::size_t Sources>
  static Floats evens(Floats a, Floats b) noexcept {
    return Sources == lanes ? _mm256_insertf128_ps(a, _mm256_castps256_ps128(b), 1) : _mm256_shuffle_ps(a, b, 0x88);
  }
  template <std::size_t Sources>
  static Floats odds(Floats a, Floats b) noexcept {
    return Sources == lanes ? _mm256_permute2f128_ps(a, b, 0x31) : _mm256_shuffle_ps(a, b, 0xdd);
  }

  static __m128i load_16_bytes(const void* from) noexcept {
    return _mm_loadu_si128(static_cast<const __m128i_u*>(from));
  }
};

}  // namespace tau0::cpu
