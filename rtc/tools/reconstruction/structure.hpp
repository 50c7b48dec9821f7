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

/// Whether nothing tells it from independent noise. False for a matrix that is too small to judge.
bool looks_random(const Interaction& interaction, std::span<const std::size_t> slopes,
                  std::span<const std::size_t> columns);

}  // namespace tau0::reconstruction
