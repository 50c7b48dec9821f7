// A reconstructor as a hierarchical low-rank matrix. With its actuators and slopes reordered, it is a sum of blocks:
// dense ones between neighbours, and products of two thin factors between those that are far apart. Off the loop.
#pragma once

#include <bit>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "rtc/model/system.hpp"

namespace tau0 {

/// The most that rounding to f16 changes an entry, as a share of it.
constexpr double half_precision_bound = 5e-4;

/// To the digits of f32 or f16, but not to its range: an engine scales what it packs.
constexpr float rounded(double value, Precision entries) noexcept {
  const auto bits = std::bit_cast<std::uint32_t>(static_cast<float>(value));
  return std::bit_cast<float>(entries == Precision::f16 ? (bits + 0xfffU + (bits >> 13 & 1U)) & ~0x1fffU : bits);
}

/// Consecutive places in an order of actuators or slopes.
struct Interval {
  std::uint32_t first = 0;
  std::uint32_t count = 0;

  [[nodiscard]] std::uint32_t end() const noexcept { return first + count; }
  [[nodiscard]] bool operator==(const Interval&) const noexcept = default;
};

/// Its columns are all of one sensor.
struct MatrixBlock {
  Interval rows;
  Interval columns;
  std::uint32_t rank = 0;    ///< 0 if it is dense.
  std::vector<float> left;   ///< Rows × rank; or the block itself.
  std::vector<float> right;  ///< Rank × columns.

  [[nodiscard]] std::size_t width() const noexcept { return rank == 0 ? columns.count : rank; }  ///< Of `left`.
  [[nodiscard]] std::size_t entries() const noexcept {
    return rows.count * width() + std::size_t{rank} * columns.count;
  }
};

struct CompressedMatrix {
  Precision entries = Precision::f32;  ///< f32 or f16; the blocks' values have no more digits than that.
  double error = 0;                    ///< ‖R̃·s − R·s‖ / ‖R·s‖, at its worst over the test slopes.
  // These three are empty if the matrix is best left dense.
  std::vector<std::uint32_t> actuator_of_row;
  std::vector<std::uint32_t> slope_of_column;
  std::vector<MatrixBlock> blocks;

  [[nodiscard]] bool is_dense() const noexcept { return blocks.empty(); }
  [[nodiscard]] std::size_t bytes(const System& system) const noexcept;
  /// "low-rank f16", "dense f16" or the like.
  [[nodiscard]] std::string form() const;
  /// The form, the bytes and the error, for the operator.
  [[nodiscard]] std::string summary(const System& system) const;

  /// Slopes × `vectors` gives actuators × `vectors`, both in the user's order. Not by BLAS, so that it
  /// replays exactly. Only the sensors with the slopes from `first` to `end` count.
  [[nodiscard]] std::vector<double> times(std::span<const double> slopes, std::size_t vectors, std::size_t first = 0,
                                          std::size_t end = SIZE_MAX) const;

  /// As one array, for a recording or the cache. docs/recording.md gives its layout.
  [[nodiscard]] std::vector<float> to_array() const;
  /// Throws InputError unless it is such an array, and fits the system.
  static CompressedMatrix from_array(std::span<const float> array, const System& system);
};

}  // namespace tau0
