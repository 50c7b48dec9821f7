// The matrix-vector multiply (MVM) of a compressed matrix: a run of strips, each times the inputs that it names.
// Real-time.
//
// The order of each sum follows from its strip alone, so the number of threads changes no bit of it.
#pragma once

#include "kernels/cpu/routines.hpp"
#include "kernels/cpu/simd.hpp"

namespace tau0::cpu {

template <class Isa, class Format, std::uint32_t Panels>
void multiply_strip(const Strip& strip, const typename Format::Entry* entries, const StripWork& work) noexcept {
  using V = Simd<Isa>;
  constexpr std::size_t lead_bytes = 4096;  // The strips are one stream, which alone would not keep the memory busy.
  constexpr std::size_t parts = Panels * panel_rows / V::lanes;
  constexpr std::size_t chains = most_strip_panels / Panels;  // So that in a low strip no sum waits for the one before.
  const auto* inputs = reinterpret_cast<const std::uint32_t*>(&strip + 1);

  typename V::Floats products[chains * parts]{};  // NOLINT(*-c-arrays): std::array drops a vector type's attributes.
  const auto add_columns = [&]<std::size_t Count>() {
#pragma GCC unroll 16
    for (std::size_t i = 0; i < Count * parts; ++i, entries += V::lanes) {
      if (i * V::lanes * sizeof(*entries) % cache_line_bytes == 0)
        __builtin_prefetch(reinterpret_cast<const std::byte*>(entries) + lead_bytes);
      products[i] = V::fma(V::load_entries(Format{}, entries), V::splat(work.inputs[inputs[i / parts]]), products[i]);
    }
    inputs += Count;
  };
  for (std::size_t left = strip.columns / chains; left > 0; --left) add_columns.template operator()<chains>();
  for (std::size_t left = strip.columns % chains; left > 0; --left) add_columns.template operator()<1>();

#pragma GCC unroll 16
  for (std::size_t i = parts; i < chains * parts; ++i) products[i % parts] += products[i];
#pragma GCC unroll 16
  for (std::size_t i = 0; i < parts; ++i) {
    float* outputs = work.outputs + strip.output + i * V::lanes;
    V::store(outputs, V::fma(products[i], V::splat(strip.scale), strip.adds ? V::load(outputs) : V::splat(0)));
  }
}

template <class Isa>
[[gnu::flatten]] void multiply_strips(const StripWork& given) noexcept {
  const StripWork work = given;  // A copy, so that the compiler need not read it again after each store.
  with_precision(work.entries, [&]<class Format>(Format) {
    for (const std::byte* at = work.begin; at != work.end;) {
      const Strip& strip = *reinterpret_cast<const Strip*>(at);
      const auto* entries = reinterpret_cast<const typename Format::Entry*>(at + strip.head_bytes);
      static_assert(most_strip_panels == 4);
      switch (strip.panels) {
        case 1: multiply_strip<Isa, Format, 1>(strip, entries, work); break;
        case 2: multiply_strip<Isa, Format, 2>(strip, entries, work); break;
        case 3: multiply_strip<Isa, Format, 3>(strip, entries, work); break;
        default: multiply_strip<Isa, Format, 4>(strip, entries, work);
      }
      at += strip.bytes;
    }
  });
}

}  // namespace tau0::cpu
