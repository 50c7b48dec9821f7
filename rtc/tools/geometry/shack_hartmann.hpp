// The geometry of a Shack-Hartmann sensor: the lattice of its spots, the spots, and a window on each.
#pragma once

#include <span>

#include "rtc/model/system.hpp"
#include "rtc/tools/geometry/exposure.hpp"

namespace tau0::geometry {

/// Below it there is no room between spots, but only quad cells with a pitch of 2.
constexpr double least_pitch = 2.9;

struct Spot {
  int column = 0;
  int row = 0;
  Position centre;
  float flux = 0;
};

struct Lattice {
  Position origin;
  Position across;  ///< To the next column: within 45° of x, or 30° if it is hexagonal.
  Position down;    ///< To the next row: 90° further, or 60°.
  bool is_hexagonal = false;

  [[nodiscard]] Position node(double column, double row) const { return origin + column * across + row * down; }
  /// The inverse of `node`.
  [[nodiscard]] Position cell_at(Position position) const;
  /// Its column and row.
  [[nodiscard]] Point nearest_node(Position position) const;
  /// The columns and rows to each of a node's four or six neighbours.
  [[nodiscard]] std::span<const Point> steps() const;
  [[nodiscard]] double pitch() const { return (across.length() + down.length()) / 2; }
  [[nodiscard]] double cell_area() const;
  /// From x towards y.
  [[nodiscard]] double rotation_deg() const;

  /// Calls `visit(x, y, position)` for the image's pixels that are nearest to the spot's node, or nearly so:
  /// guard pixels lie right between two.
  template <class Visit>
  void each_pixel_of(const Spot& spot, const Image& image, Visit visit) const {
    const Position middle = node(spot.column, spot.row);
    const double pitch = this->pitch();
    const int reach = nearest_integer(0.6 * (std::abs(across.x) + std::abs(across.y))) + 1;
    for (int y = nearest_integer(middle.y) - reach; y <= nearest_integer(middle.y) + reach; ++y) {
      for (int x = nearest_integer(middle.x) - reach; x <= nearest_integer(middle.x) + reach; ++x) {
        const Position position{static_cast<double>(x), static_cast<double>(y)};
        const Position nearer = position + 0.15 / pitch * (middle - position);
        if (image.has(x, y) && nearest_node(nearer) == Point{spot.column, spot.row}) visit(x, y, position);
      }
    }
  }
};

/// The square and hexagonal lattices that the image may hold, the likeliest first. With a pitch, only those near it.
std::vector<Lattice> guess_lattices(const Image& image, std::optional<double> pitch);

/// By least squares. Nothing if the spots lie on one line.
std::optional<Lattice> fit_lattice(std::span<const Spot> spots, bool is_hexagonal);

/// The cells that have this flux, and a neighbour that has it too.
std::vector<Spot> with_lit_neighbour(const Lattice& lattice, std::span<const Spot> cells, double least_flux);
/// The RMS distance of the spots from their nodes.
double scatter_of(const Lattice& lattice, std::span<const Spot> spots);

struct Spots {
  Lattice lattice;
  std::vector<Spot> valid;  ///< In row-major order of the lattice.
  std::vector<Spot> faint;  ///< Spots with too little light to be valid.
  double scatter_px = 0;    ///< The RMS distance of the valid ones from their nodes.
  float pedestal = 0;
  std::vector<Spike> hot_pixels;
  std::size_t saturated = 0;  ///< Valid spots with a saturated pixel.

  /// Sets the valid and the faint spots, and their scatter.
  void choose(std::span<const Spot> cells, float typical_flux, double least_light);
};

/// What the user has told.
struct SpotHints {
  std::optional<double> pitch;
  std::optional<int> window;
};

/// A spot is valid from this share of the typical one's light. Throws NotFound.
Spots find_spots(const Exposure& exposure, double least_light, const SpotHints& hints);
/// Without guard pixels. If the user has `told` that there are such, less evidence will do, and none is an InputError.
std::optional<Spots> find_quad_cells(const Exposure& exposure, double least_light, bool is_told);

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

/// By default a window is the largest that does not overlap the next, or a quad cell without its guard pixel.
Windows place_windows(const Spots& spots, const Image& detector, std::optional<int> side);

}  // namespace tau0::geometry
