// The `Lanes` of the CPU: operations that the compiler's vector types give on every instruction set. Real-time.
//
// The routines are templates over an instruction set `Isa`, which provides: the types Floats and Ints, `lanes`,
// `streams`, splat, fma, positive_part, load_pixels and load_halves. Each Isa lives in an unnamed namespace, and the
// routines call no other inline function that does arithmetic: the linker keeps one copy of such a function, and might
// keep the one that needs AVX2.
//
// An Isa that measures windows also has the steps of a transposition, `evens<Sources>(a, b)` and `odds<Sources>(a, b)`.
// Each of a and b holds lanes from half that many vectors, and the result holds every other one of both.
#pragma once

#include <cstdint>
#include <cstring>

#include "rtc/model/packed/precision.hpp"

namespace tau0::cpu {

template <class Isa>
struct Simd : Isa {
  using Floats = typename Isa::Floats;
  using Ints = typename Isa::Ints;

  static Floats load(const float* from) noexcept {
    Floats values;
    std::memcpy(&values, from, sizeof values);
    return values;
  }
  static Floats load_entries(F32 /*format*/, const F32::Entry* from) noexcept { return load(from); }
  static Floats load_entries(F16 /*format*/, const F16::Entry* from) noexcept { return Isa::load_halves(from); }
  static void store(float* to, Floats values) noexcept { std::memcpy(to, &values, sizeof values); }
  /// Stores no more than `count` lanes.
  static void store_first(float* to, Floats values, std::uint32_t count) noexcept {
    if (count >= Isa::lanes) return store(to, values);
    // In pieces of fixed sizes: a loop over the lanes would become a call of memcpy.
    const auto* from = reinterpret_cast<const float*>(&values);
#pragma GCC unroll 4
    for (std::uint32_t piece = Isa::lanes / 2; piece > 0; piece /= 2) {
      const std::uint32_t done = count & ~(2 * piece - 1);
      if ((count & piece) != 0) std::memcpy(to + done, from + done, piece * sizeof(float));
    }
  }

  /// 0, 1, 2 …
  static Floats lane_numbers() noexcept {
    Floats numbers{};
    for (std::uint32_t lane = 0; lane < Isa::lanes; ++lane) numbers[lane] = static_cast<float>(lane);
    return numbers;
  }
  static Floats clamp(Floats values, Floats least, Floats most) noexcept {
    const Floats capped = values < most ? values : most;
    return capped > least ? capped : least;
  }
  /// Zero where the mask is clear, even for NaN.
  static Floats keep(Ints mask, Floats values) noexcept {
    return reinterpret_cast<Floats>(mask & reinterpret_cast<Ints>(values));
  }
  /// `value`, or NaN where `suspect` is not finite.
  static Floats taint(Floats value, Floats suspect) noexcept {
    return Isa::fma(suspect, Floats{}, value);
  }
  /// Of as many vectors as each has lanes.
  template <std::size_t Sources = 2>
  static void transpose(Floats* vectors) noexcept {
    Floats next[Isa::lanes];  // NOLINT(*-c-arrays): std::array drops a vector type's attributes.
    for (std::size_t i = 0; i < Isa::lanes; i += 2) {
      next[i / 2] = Isa::template evens<Sources>(vectors[i], vectors[i + 1]);
      next[(Isa::lanes + i) / 2] = Isa::template odds<Sources>(vectors[i], vectors[i + 1]);
    }
    for (std::size_t i = 0; i < Isa::lanes; ++i) vectors[i] = next[i];
    if constexpr (Sources < Isa::lanes) transpose<2 * Sources>(vectors);
  }
  static float sum_lanes(Floats values) noexcept {
    float sum = 0;
    for (std::uint32_t lane = 0; lane < Isa::lanes; ++lane) sum += values[lane];
    return sum;
  }
};

}  // namespace tau0::cpu
