// Finds which actuators and which slopes are neighbours, from the reconstructor alone, and orders them so that
// neighbours follow each other. No layout is needed, and the order that the user has does not matter. Off the loop.
#pragma once

#include "rtc/model/compressed_matrix.hpp"
#include "rtc/model/parameters.hpp"

namespace tau0::compression {

/// Coordinates in which neighbours lie close together.
using Position = std::array<float, 16>;

struct Positions {
  std::vector<Position> actuators;
  std::vector<Position> slopes;
};

/// The matrix must be in memory.
Positions find_positions(const System& system, const Matrix& matrix);

/// Neighbours, and the two halves of them unless they are few.
struct Cluster {
  Interval places;
  std::vector<Cluster> halves;
};

/// The sizes of the clusters without halves.
struct Leaves {
  std::uint32_t most;
  std::uint32_t unit;  ///< All but the last are a multiple of this.
};

/// Reorders that part of `order`, which holds indices of positions.
Cluster bisect(std::span<std::uint32_t> order, Interval places, std::span<const Position> positions, Leaves leaves);

}  // namespace tau0::compression
