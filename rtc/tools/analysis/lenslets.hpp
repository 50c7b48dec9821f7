// Places a Shack-Hartmann WFS's subapertures on a square lenslet grid across the pupil.
#pragma once

#include "rtc/tools/analysis/loop.hpp"

namespace tau0::analysis {

class Lenslets {
 public:
  /// Throws InputError unless the subapertures lie in rows and columns, at least six across.
  Lenslets(const Loop& loop, const Optics& optics, std::size_t index);

  [[nodiscard]] std::size_t count() const noexcept { return positions.size(); }
  /// The subaperture in this column and row, if there is one.
  [[nodiscard]] std::optional<std::uint32_t> at(int x, int y) const noexcept;
  /// The share of a square that is in the pupil. Its corner and its side are in lenslets, from the grid's corner.
  [[nodiscard]] double lit_share(Xy corner, double side) const noexcept;
  [[nodiscard]] bool is_whole(std::size_t subaperture) const noexcept { return lit[subaperture] > 0.97; }
  /// Whether the two have the same geometry in the pupil, and guide stars at the same altitude.
  [[nodiscard]] bool is_like(const Lenslets& other) const noexcept;

  std::size_t sensor;
  std::size_t first_slope;
  Star star;
  double pixel_rad;
  double obstruction;
  int across = 0;
  double side_m = 0;
  std::vector<Point> positions;  ///< Each subaperture's column and row.
  std::vector<double> lit;       ///< Each subaperture's illuminated fraction.

 private:
  std::vector<std::int32_t> subapertures_;
};

/// Of all Shack-Hartmann sensors that are analysed and have such a grid, the finest first. Throws InputError if there
/// is none, or the telescope's dimensions are missing.
std::vector<Lenslets> find_lenslets(const Loop& loop);

}  // namespace tau0::analysis
