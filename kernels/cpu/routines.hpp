// The vectorised inner loops of the CPU engine, one table for each instruction set. All are real-time safe.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "rtc/model/packed/layout.hpp"
#include "rtc/realtime/loop/loop_parameters.hpp"

namespace tau0::cpu {

/// Some panels of one band's tile. A panel is `panel_rows` actuators × `columns`, a column at a time.
struct TileWork {
  const std::byte* panels;
  std::uint32_t panel_count;
  std::uint32_t columns;
  const float* slopes;
  float* sums;              ///< The product is added to these: `panel_rows` for each panel.
  bool is_read_in_passing;  ///< It would not stay in the cache, so it is not to push out what would.
};

/// One sensor's part in the correction.
struct SensorTerm {
  const float* sums;
  const float* row_scale;
  float flux_factor;
};

/// The control law for the actuators from `first` to `end`, both multiples of `panel_rows`.
struct ControlWork {
  const SensorTerm* terms;
  std::size_t sensors;
  const float* tables;
  const TableLayout* at;
  FrameParameters cue;
  const float* state;  ///< With the last command behind it.
  float* next_state;
  float* command;
  float* past;
  std::uint32_t first;
  std::uint32_t end;
};

struct Routines {
  const char* name;
  /// Measures a band's subapertures from `first`, a multiple of `band_alignment`, to `end`.
  void (*measure)(const BandWork& work, std::uint32_t first, std::uint32_t end) noexcept;
  /// `count` is a multiple of `band_alignment`.
  float (*sum)(const float* values, std::uint32_t count) noexcept;
  void (*multiply_f32)(const TileWork& work) noexcept;
  void (*multiply_f16)(const TileWork& work) noexcept;
  /// False if a result was not finite.
  bool (*control)(const ControlWork& work) noexcept;
  /// `count` is a multiple of `panel_rows`.
  float (*dot)(const float* row, const float* vector, std::size_t count) noexcept;
  /// Reads so many bytes as a multiply would, and does nothing with them: the limit of its speed.
  void (*read)(const std::byte* from, std::size_t bytes, bool in_passing) noexcept;
};

extern const Routines portable_routines;
extern const Routines avx2_routines;
extern const Routines avx512_routines;

/// The tables that this processor can run, the fastest first.
std::vector<const Routines*> supported_routines();

}  // namespace tau0::cpu
