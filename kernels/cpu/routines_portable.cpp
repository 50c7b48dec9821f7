// The routines for any processor, in four-lane vectors that the compiler maps to SSE2, NEON or scalar code.
#include "kernels/cpu/routine_table.hpp"

namespace tau0::cpu {
namespace {

struct Portable {
  using Floats = float __attribute__((vector_size(16)));
  using Ints = std::int32_t __attribute__((vector_size(16)));
  static constexpr std::uint32_t lanes = 4;
  static constexpr std::uint32_t streams = 2;

  static Floats splat(float value) noexcept { return Floats{value, value, value, value}; }
  static Floats fma(Floats a, Floats b, Floats c) noexcept { return a * b + c; }
  static Floats positive_part(Floats values) noexcept { return values > 0.0F ? values : Floats{}; }

  template <class Pixel>
  static Floats load_pixels(const Pixel* from) noexcept {
    return __builtin_convertvector((Ints{from[0], from[1], from[2], from[3]}), Floats);
  }
  static Floats load_pixels(const float* from) noexcept { return Floats{from[0], from[1], from[2], from[3]}; }

  /// `from_half`, a vector at a time.
  static Floats load_halves(const std::uint16_t* from) noexcept {
    using Halves = std::uint16_t __attribute__((vector_size(8)));
    using Words = std::uint32_t __attribute__((vector_size(16)));
    Halves halves;
    std::memcpy(&halves, from, sizeof halves);
    const auto bits = __builtin_convertvector(halves, Words);
    return reinterpret_cast<Floats>((bits & 0x7fffU) << 13 | (bits & 0x8000U) << 16) * 0x1p112F;
  }

  template <std::size_t Sources>
  static Floats evens(Floats a, Floats b) noexcept {
    return Floats{a[0], a[2], b[0], b[2]};
  }
  template <std::size_t Sources>
  static Floats odds(Floats a, Floats b) noexcept {
    return Floats{a[1], a[3], b[1], b[3]};
  }
};

}  // namespace

const Routines portable_routines = routine_table<Portable>("portable");

}  // namespace tau0::cpu
