// The vectorised inner loops of the CPU engine, one table for each instruction set. Real-time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "rtc/realtime/stages/filter_history.hpp"
#include "rtc/realtime/stages/reconstruct.hpp"

namespace tau0::cpu {

/// Some panels of one band's tile. A panel is `panel_rows` actuators × `columns`, a column at a time.
struct TileWork {
  const std::byte* panels;
  std::uint32_t panel_count;
  std::uint32_t columns;
  const float* slopes;
  float* sums;  ///< The product is added to these: `panel_rows` for each panel.
  Precision precision;
  bool is_non_temporal;  ///< It would not stay in the cache, so it is not to push out what would.
};

constexpr std::uint32_t most_strip_panels = 4;

/// Some rows of a compressed matrix or of its factors. Behind this come the index of each column's input, and then the
/// entries, a column at a time.
struct Strip {
  std::uint32_t bytes;       ///< To the next strip.
  std::uint32_t head_bytes;  ///< To the entries.
  std::uint32_t columns;
  std::uint32_t output;  ///< The index of the first.
  float scale;           ///< What turns the entries back into true ones.
  std::uint8_t panels;
  bool adds;  ///< To the outputs; or it replaces them.
};

struct StripWork {
  const std::byte* begin;
  const std::byte* end;
  const float* inputs;
  float* outputs;
  Precision entries;
};

/// The control law for the actuators from `first` to `end`, both multiples of `panel_rows`.
struct ControlWork {
  LawWork law;
  const SensorTerm* terms;
  std::size_t sensors;
  float* command;
  std::uint32_t first;
  std::uint32_t end;
};

/// sums += factor·Σ factors[i]·scales[i]·row i. A row whose factor is zero is not read.
struct RowsWork {
  const std::byte* rows;
  std::uint32_t count;
  std::uint32_t width;  ///< A multiple of `panel_rows`.
  bool is_rounded;      ///< The entries are i16, and else f32.
  const float* scales;
  const float* factors;
  float factor;
  float* sums;
};

constexpr std::size_t strip_vectors = 3;

/// For each column, a row of `rows.sums` becomes Σ column[i]·factors[i]·scales[i]·row i.
struct FoldWork {
  RowsWork rows;
  const float*
      columns;  ///< In groups of `band_alignment`: in each, all their first values, then their second, and so on.
  std::uint32_t column_count;
  float* strip;  ///< Room for `strip_vectors` panels of each row.
};

struct Routines {
  const char* name;
  /// Measures a band's subapertures from `first`, a multiple of `band_alignment`, to `end`.
  void (*measure)(const BandWork& work, std::uint32_t first, std::uint32_t end) noexcept;
  /// `count` is a multiple of `band_alignment`.
  WeightSums (*sum)(const float* weights, std::uint32_t count, float cap) noexcept;
  void (*multiply)(const TileWork& work) noexcept;
  void (*multiply_strips)(const StripWork& work) noexcept;
  void (*add_rows)(const RowsWork& work) noexcept;
  void (*fold_rows)(const FoldWork& work) noexcept;
  /// False if a result was not finite.
  bool (*control)(const ControlWork& work) noexcept;
  /// Writes just R·s, in the command's place.
  void (*find_correction)(const ControlWork& work) noexcept;
  /// `count` is a multiple of `panel_rows`.
  float (*dot)(const float* row, const float* vector, std::size_t count) noexcept;
  /// As `update_filter_history` needs it.
  float (*dot_picked)(const float* weights, const float* rows, const float* picks, std::uint32_t count) noexcept;
  /// Reads so many bytes as a multiply would, and does nothing with them: the limit of its speed.
  void (*read)(const std::byte* from, std::size_t bytes, bool non_temporal) noexcept;
};

extern const Routines portable_routines;
extern const Routines avx2_routines;
extern const Routines avx512_routines;

/// The tables that this processor can run, the fastest first.
std::vector<const Routines*> supported_routines();

}  // namespace tau0::cpu
