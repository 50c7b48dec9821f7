// Finds the usable slopes, the live and dead actuators, and the noise of an interaction matrix.
#pragma once

#include <optional>

#include "rtc/tools/reconstruction/reconstructor.hpp"

namespace tau0::reconstruction {

/// The median size of a standard normal value.
constexpr double normal_quartile = 0.6745;

/// What the caller knows of the matrix. Lists count from 0.
struct InteractionMetadata {
  std::optional<double> noise;  ///< The rms error of an entry. Without it, it is estimated where it can be.
  std::vector<std::size_t> unused_slopes;
  std::vector<std::size_t> unused_actuators;
};

struct InteractionStats {
  std::vector<std::size_t> slopes;  ///< Those that are in use and not all zero.
  std::vector<std::size_t> live;    ///< Columns, likewise, that stand out of the noise.
  std::vector<std::size_t> dead;    ///< Columns that are in use but do not.
  std::vector<double> responses;    ///< The norm of each live column.
  double noise = 0;
  bool is_sparse = false;  ///< A few entries are far above the rest, as they never are in noise.
};

/// Throws InputError if a value in use is not finite, or no column is live. Only a zonal matrix shows its noise.
InteractionStats inspect(const Interaction& interaction, const InteractionMetadata& metadata, bool is_zonal);

/// The live columns, for up to `most` of the usable slopes.
algebra::Dense live_block(const Interaction& interaction, const InteractionStats& stats, std::size_t first,
                          std::size_t most);

/// The numbers below `count` that are not in the list. Throws InputError if it has others.
std::vector<std::size_t> all_but(std::size_t count, std::span<const std::size_t> list, const std::string& kind);

}  // namespace tau0::reconstruction
