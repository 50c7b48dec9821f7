// Tells what kind of matrix an interaction matrix is. Slopes differ in noise and columns in unit, so each test first
// scales all rows and columns to the same rms. None of the given rows and columns may be all zero.
#pragma once

#include "rtc/tools/reconstruction/reconstructor.hpp"

namespace tau0::reconstruction {

/// With fewer, the statistics of a matrix say nothing of its noise.
constexpr std::size_t least_slopes_to_judge = 50;

/// Whether the columns move a few slopes each, as actuators do and modes do not.
bool is_local(const Interaction& interaction, std::span<const std::size_t> slopes,
              std::span<const std::size_t> columns);

/// If nothing tells it from independent noise but patterns that its columns share, such as jitter or drift: how many
/// those are, which is under half the columns. Nothing for any other matrix, or one that is too small to judge.
std::optional<std::size_t> patterns_in_noise(const Interaction& interaction, std::span<const std::size_t> slopes,
                                             std::span<const std::size_t> columns);

enum class MixedNoise {
  ruled_out,
  possible,  ///< It has so few columns that a sound matrix would look the same, with its slopes in no spatial order.
  certain,
};

/// Whether it is noise whose columns correlate, as when a matrix of noise is multiplied by modes. No two slopes of that
/// are related, in any combination of the columns.
MixedNoise mixed_noise_in(const Interaction& interaction, std::span<const std::size_t> slopes,
                          std::span<const std::size_t> columns);

/// Whether a column's neighbouring slopes correlate all over the pupil, as a mode's do and those of noise do not.
bool is_wavefront(const Interaction& interaction, std::span<const std::size_t> slopes, std::size_t column);

}  // namespace tau0::reconstruction
