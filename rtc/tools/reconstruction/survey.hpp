// A first look at an interaction matrix: which of its rows and columns count, and how noisy it is.
#pragma once

#include <optional>

#include "rtc/tools/reconstruction/reconstructor.hpp"

namespace tau0::reconstruction {

/// With fewer, the statistics of a matrix say nothing of its noise.
constexpr std::size_t least_slopes_to_judge = 50;

/// What the caller knows of the matrix. Lists count from 0.
struct Knowledge {
  std::optional<double> noise;  ///< The rms error of an entry. Without it, it is estimated where it can be.
  std::vector<std::size_t> unused_slopes;
  std::vector<std::size_t> unused_actuators;
};

struct Survey {
  std::vector<std::size_t> slopes;  ///< Those that are in use and not all zero.
  std::vector<std::size_t> live;    ///< Columns, likewise, that stand out of the noise.
  std::vector<std::size_t> dead;    ///< Columns that are in use but do not.
  std::vector<double> responses;    ///< The length of each live column.
  double noise = 0;
  bool is_sparse = false;  ///< A few entries tower over the rest, as they never do in noise.
};

/// Throws InputError if a value in use is not finite, or no column is live. Only a zonal matrix shows its noise.
Survey survey(const Interaction& interaction, const Knowledge& knowledge, bool is_zonal);

/// The live columns of so many of the surveyed slopes.
algebra::Dense live_block(const Interaction& interaction, const Survey& survey, std::size_t first, std::size_t most);

/// The numbers below `count` that are not in the list. Throws InputError if it has others.
std::vector<std::size_t> all_but(std::size_t count, std::span<const std::size_t> list, const std::string& kind);

}  // namespace tau0::reconstruction
