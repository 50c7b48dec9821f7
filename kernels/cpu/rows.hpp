// The products of modal control: sums of rows, of which many may have a factor of zero. Each sum runs through its rows
// in order, so the number of threads changes no bit of it.
#pragma once

#include "kernels/cpu/routines.hpp"
#include "kernels/cpu/simd.hpp"

namespace tau0::cpu {

/// Whether a panel's worth of values are all +0.
template <class Isa>
bool is_clear(const float* values) noexcept {
  std::uint64_t words[panel_rows / 2];  // NOLINT(*-c-arrays)
  std::memcpy(words, values, sizeof words);
  std::uint64_t bits = 0;
  for (const std::uint64_t word : words) bits |= word;
  return bits == 0;
}

/// Real-time.
template <class Isa, class Entry>
void add_rows_of(const RowsWork& work) noexcept {
  using V = Simd<Isa>;
  constexpr std::size_t together = 8;
  for (std::uint32_t row = 0; row < work.count;) {
    const Entry* rows[together];             // NOLINT(*-c-arrays)
    typename V::Floats factors[together]{};  // NOLINT(*-c-arrays): std::array drops a vector type's attributes.
    std::size_t found = 0;
    for (; row < work.count && found < together; ++row) {
      while (row % panel_rows == 0 && row + panel_rows < work.count && is_clear<Isa>(work.factors + row))
        row += panel_rows;
      if (work.factors[row] == 0) continue;
      rows[found] = reinterpret_cast<const Entry*>(work.rows) + std::size_t{row} * work.width;
      factors[found++] = V::splat(work.factors[row] * (work.scales[row] * work.factor));
    }
    if (found == 0) return;
    for (; found < together; ++found) rows[found] = rows[0];
    for (std::size_t i = 0; i < work.width; i += V::lanes) {
      auto sum = V::load(work.sums + i);
#pragma GCC unroll 8
      for (std::size_t k = 0; k < together; ++k) sum = V::fma(V::load_pixels(rows[k] + i), factors[k], sum);
      V::store(work.sums + i, sum);
    }
  }
}

template <class Isa>
[[gnu::flatten]] void add_rows(const RowsWork& given) noexcept {
  const RowsWork work = given;  // A copy, so that the compiler need not read it again after each store.
  work.is_rounded ? add_rows_of<Isa, std::int16_t>(work) : add_rows_of<Isa, float>(work);
}

/// One strip of the rows, times `Columns` of the columns, with all sums in registers.
template <class Isa, std::size_t Columns>
void fold_strip(const FoldWork& work, const float* columns, float* sums, std::size_t vectors) noexcept {
  using V = Simd<Isa>;
  typename V::Floats products[Columns * strip_vectors]{};  // NOLINT(*-c-arrays)
  const float* strip = work.strip;
  for (std::uint32_t row = 0; row < work.rows.count;
       ++row, strip += strip_vectors * V::lanes, columns += band_alignment) {
#pragma GCC unroll 24
    for (std::size_t i = 0; i < Columns * strip_vectors; ++i)
      products[i] =
          V::fma(V::load(strip + i % strip_vectors * V::lanes), V::splat(columns[i / strip_vectors]), products[i]);
  }
#pragma GCC unroll 24
  for (std::size_t i = 0; i < Columns * strip_vectors; ++i) {
    if (i % strip_vectors < vectors)
      V::store(sums + i / strip_vectors * work.rows.width + i % strip_vectors * V::lanes, products[i]);
  }
}

/// Off the loop, but an operator waits for it. It is no BLAS call, so that a replay gets the same bits.
template <class Isa>
[[gnu::flatten]] void fold_rows(const FoldWork& given) noexcept {
  using V = Simd<Isa>;
  constexpr std::size_t columns_at_once = V::lanes == panel_rows ? 8 : 4;  // AVX-512 has twice the registers.
  const FoldWork work = given;
  const RowsWork& rows = work.rows;
  for (std::size_t first = 0; first < rows.width; first += strip_vectors * V::lanes) {
    const std::size_t left = (rows.width - first) / V::lanes;
    const std::size_t vectors = left < strip_vectors ? left : strip_vectors;
    const auto fill_strip = [&](const auto* from) {
      for (std::size_t row = 0; row < rows.count; ++row, from += rows.width) {
        for (std::size_t v = 0; v < vectors; ++v) {
          V::store(work.strip + (row * strip_vectors + v) * V::lanes,
                   V::load_pixels(from + first + v * V::lanes) * (rows.factors[row] * rows.scales[row]));
        }
      }
    };
    rows.is_rounded ? fill_strip(reinterpret_cast<const std::int16_t*>(rows.rows))
                    : fill_strip(reinterpret_cast<const float*>(rows.rows));
    for (std::size_t c = 0; c < work.column_count; c += columns_at_once) {
      const float* columns = work.columns + (c - c % band_alignment) * rows.count + c % band_alignment;
      fold_strip<Isa, columns_at_once>(work, columns, rows.sums + c * rows.width + first, vectors);
    }
  }
}

}  // namespace tau0::cpu
