// The geometry of a Shack-Hartmann sensor: the lattice of its spots, the spots, and a window on each.
#pragma once

#include <span>

#include "rtc/model/system.hpp"
#include "rtc/tools/geometry/exposure.hpp"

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

struct Spots {
  Lattice lattice;
  std::vector<Spot> valid;  ///< In row-major order of the lattice.
  std::vector<Spot> faint;  ///< Spots with too little light to be valid.
  double scatter_px = 0;    ///< The RMS distance of the valid ones from their nodes.
  float pedestal = 0;
  std::size_t hot_pixels = 0;
  std::size_t saturated = 0;  ///< Valid spots with a saturated pixel.
};

/// A spot is valid from this share of the typical one's light. Throws NotFound.
Spots find_spots(const Exposure& exposure, double least_light, std::optional<double> pitch);

struct Windows {
  /// As a configuration's `grid` has it, along one axis.
  struct Axis {
    double origin = 0;
    double pitch = 0;
  };

  int side = 0;
  Image valid;                              ///< The lattice's rows × columns: 1 where there is a window, else 0.
  std::optional<std::array<Axis, 2>> grid;  ///< For x and y, if the lattice is square to the detector.
  std::vector<Point> corners;               ///< Each window's first pixel, in slope order.
  std::vector<Spot> spots;                  ///< In the same order.
  std::vector<Spot> cut_off;                ///< Valid spots too near the detector's edge for a window.
};

/// By default a window is the largest that does not overlap the next.
Windows place_windows(const Spots& spots, const Image& detector, std::optional<int> side);

}  // namespace tau0::geometry
