// The regular grid behind a Shack-Hartmann sensor's spots: guessed from a frame's spectrum, and fitted to its spots.
#pragma once

#include <optional>
#include <span>

#include "rtc/tools/geometry/image.hpp"

namespace tau0::geometry {

constexpr double least_pitch = 2.9;

struct Lattice {
  Position origin;
  Position across;  ///< To the next column: within 45° of x.
  Position down;    ///< To the next row.

  [[nodiscard]] Position node(double column, double row) const { return origin + column * across + row * down; }
  /// The inverse of `node`.
  [[nodiscard]] Position cell_at(Position position) const;
  [[nodiscard]] double pitch() const { return (across.length() + down.length()) / 2; }
  /// From x towards y.
  [[nodiscard]] double rotation_deg() const;
};

struct Spot {
  int column = 0;
  int row = 0;
  Position centre;
  float flux = 0;
};

/// The square lattices that the image may hold, the likeliest first. With a pitch, only those near it.
std::vector<Lattice> guess_lattices(const Image& image, std::optional<double> pitch);

/// By least squares. Nothing if the spots lie on one line.
std::optional<Lattice> fit_lattice(std::span<const Spot> spots);

}  // namespace tau0::geometry
