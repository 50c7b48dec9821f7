// The matrix-vector multiply (MVM) of the reconstruct stage: a band's tile times its slopes. Real-time.
//
// Each actuator's sum runs through the columns in order, so neither the number of
// threads nor the number of streams changes a bit of it.
#pragma once

#include <cstddef>

#include "kernels/cpu/routines.hpp"
#include "kernels/cpu/simd.hpp"

namespace tau0::cpu {

/// With prefetches far ahead, fewer streams get more of the memory's bandwidth.
constexpr std::uint32_t non_temporal_streams = 2;

/// Asks for a line well ahead, as one that is not worth keeping in the outer caches.
template <class Isa>
void prefetch_non_temporal(const void* near) noexcept {
  constexpr std::size_t lead_bytes = 8192;
  __builtin_prefetch(static_cast<const std::byte*>(near) + lead_bytes, 0, 0);
}

/// Multiplies `Streams` panels at once: `first`, and the others `spacing` panels apart.
template <class Isa, class Format, bool NonTemporal, std::uint32_t Streams>
void multiply_panels(const TileWork& work, std::size_t first, std::size_t spacing) noexcept {
  using V = Simd<Isa>;
  constexpr std::size_t parts = panel_rows / V::lanes;
  const std::size_t panel_entries = std::size_t{work.columns} * panel_rows;
  const std::size_t stream_entries = spacing * panel_entries;
  const auto* entries = reinterpret_cast<const typename Format::Entry*>(work.panels) + first * panel_entries;

  typename V::Floats products[Streams * parts]{};  // NOLINT(*-c-arrays): std::array drops a vector type's attributes.
#pragma GCC unroll 2
  for (std::uint32_t column = 0; column < work.columns; ++column, entries += panel_rows) {
    const auto slope = V::splat(work.slopes[column]);
#pragma GCC unroll 16
    for (std::size_t i = 0; i < Streams * parts; ++i) {
      const auto* from = entries + i / parts * stream_entries + i % parts * V::lanes;
      if (NonTemporal && i % parts == 0) prefetch_non_temporal<Isa>(from);
      products[i] = V::fma(V::load_entries(Format{}, from), slope, products[i]);
    }
  }
#pragma GCC unroll 16
  for (std::size_t i = 0; i < Streams * parts; ++i) {
    float* sums = work.sums + (first + i / parts * spacing) * panel_rows + i % parts * V::lanes;
    V::store(sums, V::load(sums) + products[i]);
  }
}

/// The tile is read as a few long streams, because one alone does not keep the memory system busy.
template <class Isa, class Format, bool NonTemporal, std::uint32_t Streams>
void multiply_from(const TileWork& work, std::size_t first) noexcept {
  const std::size_t length = (work.panel_count - first) / Streams;
  for (std::size_t panel = 0; panel < length; ++panel)
    multiply_panels<Isa, Format, NonTemporal, Streams>(work, first + panel, length);
  if constexpr (Streams > 1) multiply_from<Isa, Format, NonTemporal, Streams / 2>(work, first + length * Streams);
}

template <class Isa>
[[gnu::flatten]] void multiply(const TileWork& given) noexcept {
  const TileWork work = given;  // A copy, so that the compiler need not read it again after each store.
  with_precision(work.precision, [&]<class Format>(Format) {
    if (work.is_non_temporal) return multiply_from<Isa, Format, true, non_temporal_streams>(work, 0);
    multiply_from<Isa, Format, false, Isa::streams>(work, 0);
  });
}

template <class Isa>
float dot(const float* row, const float* vector, std::size_t count) noexcept {
  using V = Simd<Isa>;
  constexpr std::size_t parts = std::size_t{4} * panel_rows / V::lanes;  // So that no sum waits for the one before.
  typename V::Floats sums[parts]{};                                      // NOLINT(*-c-arrays)
  std::size_t i = 0;
  for (; i + parts * V::lanes <= count; i += parts * V::lanes) {
#pragma GCC unroll 16
    for (std::size_t part = 0; part < parts; ++part)
      sums[part] = V::fma(V::load(row + i + part * V::lanes), V::load(vector + i + part * V::lanes), sums[part]);
  }
  for (; i < count; i += V::lanes) sums[0] = V::fma(V::load(row + i), V::load(vector + i), sums[0]);
#pragma GCC unroll 16
  for (std::size_t part = 1; part < parts; ++part) sums[0] += sums[part];
  return V::sum_lanes(sums[0]);
}

template <class Isa>
float dot_picked(const float* weights, const float* rows, const float* picks, std::uint32_t count) noexcept {
  using V = Simd<Isa>;
  constexpr std::size_t parts = predictor_depth / V::lanes;
  typename V::Floats sums[parts]{};  // NOLINT(*-c-arrays)
  for (std::uint32_t j = 0; j < count; ++j, weights += predictor_depth) {
    const float* row = rows + static_cast<std::ptrdiff_t>(picks[j]) * predictor_depth;
#pragma GCC unroll 16
    for (std::size_t part = 0; part < parts; ++part)
      sums[part] = V::fma(V::load(weights + part * V::lanes), V::load(row + part * V::lanes), sums[part]);
  }
  for (std::size_t part = 1; part < parts; ++part) sums[0] += sums[part];
  return V::sum_lanes(sums[0]);
}

template <class Isa, bool NonTemporal, std::uint32_t Streams>
void read_streams(const std::byte* from, std::size_t bytes) noexcept {
  using Ints = typename Isa::Ints;
  const std::size_t length = bytes / Streams / sizeof(Ints) * sizeof(Ints);
  for (std::size_t at = 0; at < length; at += sizeof(Ints)) {
#pragma GCC unroll 16
    for (std::size_t stream = 0; stream < Streams; ++stream) {
      if (NonTemporal && at % cache_line_bytes == 0) prefetch_non_temporal<Isa>(from + stream * length + at);
      [[maybe_unused]] const Ints unused = *reinterpret_cast<const volatile Ints*>(from + stream * length + at);
    }
  }
}

template <class Isa>
void read(const std::byte* from, std::size_t bytes, bool non_temporal) noexcept {
  if (non_temporal) return read_streams<Isa, true, non_temporal_streams>(from, bytes);
  read_streams<Isa, false, Isa::streams>(from, bytes);
}

}  // namespace tau0::cpu
