// Puts a window of whole pixels on each subaperture's spot, as a grid if that is as good.
#include <fmt/format.h>

#include <algorithm>

#include "rtc/tools/geometry/shack_hartmann.hpp"

namespace tau0::geometry {
namespace {

/// How far a window may be from its node for the sake of a grid.
double grid_tolerance_px(const Lattice& lattice) {
  return std::max(0.5, 0.03 * lattice.pitch());
}

/// `first` and `last` are where the outer windows would best begin, and `most` is where they can.
Windows::Axis fit_axis(double first, double last, int count, double most) {
  const double steps = std::max(count - 1, 1);
  const double whole_pitch = std::round((last - first) / steps);
  // Windows on a whole pitch move together, so that noise never sets one of them a pixel apart.
  if (count > 1 && std::abs(last - first - whole_pitch * steps) <= 1 && whole_pitch * steps <= most) {
    const double origin = nearest_integer((first + last - whole_pitch * steps) / 2);
    return {std::clamp(origin, 0.0, most - whole_pitch * steps) + 0.0, whole_pitch};
  }
  first = std::clamp(first, 0.0, most);
  last = std::clamp(last, 0.0, most);
  const auto rounded = [](double value, double scale) { return std::round(value * scale) / scale; };
  return {rounded(first, 100), std::max(1.0, rounded((last - first) / steps, 10000))};
}

int default_side(const Spots& spots) {
  const Lattice& lattice = spots.lattice;
  double room = HUGE_VAL;
  for (const Point step : lattice.steps()) {
    const Position apart = lattice.node(step.x, step.y) - lattice.origin;
    room = std::min(room, std::max(std::abs(apart.x), std::abs(apart.y)));
  }
  // A square lattice is often meant to have a whole pitch.
  const auto side = static_cast<int>(room + (lattice.is_hexagonal ? 0 : 0.1));
  // No window of three is centred on a quad cell with a guard pixel.
  const bool are_quad_cells =
      side == 3 && std::ranges::all_of(spots.valid, [&](const Spot& spot) {
        const Position node = lattice.node(spot.column, spot.row);
        return std::min(std::abs(node.x - std::round(node.x)), std::abs(node.y - std::round(node.y))) > 0.25;
      });
  return are_quad_cells ? 2 : side;
}

}  // namespace

Windows place_windows(const Spots& spots, const Image& detector, std::optional<int> side) {
  const Lattice& lattice = spots.lattice;
  Windows windows{.side = side.value_or(default_side(spots))};
  const Position most{static_cast<double>(detector.width - windows.side),
                      static_cast<double>(detector.height - windows.side)};
  const auto best_corner = [&](double column, double row) {
    return lattice.node(column, row) - (windows.side - 1) / 2.0 * Position{1, 1};
  };
  const auto on_detector = [&](Position corner) {
    return Position{std::max(std::min(corner.x, most.x), 0.0), std::max(std::min(corner.y, most.y), 0.0)};
  };

  Point first{INT32_MAX, INT32_MAX};
  Point last{INT32_MIN, INT32_MIN};
  for (const Spot& spot : spots.valid) {
    const Position corner = best_corner(spot.column, spot.row);
    const Position push = on_detector(corner) - corner;
    const bool fits =
        std::min(most.x, most.y) >= 0 && std::max(std::abs(push.x), std::abs(push.y)) <= windows.side / 4.0 + 0.1;
    (fits ? windows.spots : windows.cut_off).push_back(spot);
    if (!fits) continue;
    first = {std::min(first.x, spot.column), std::min(first.y, spot.row)};
    last = {std::max(last.x, spot.column), std::max(last.y, spot.row)};
  }
  if (windows.spots.empty()) {
    throw InputError(fmt::format("none of {} valid spots has room on the detector for a window of {} pixels",
                                 spots.valid.size(), windows.side),
                     fmt::format("the pitch is {:.2f}; lower --window or --least-light", lattice.pitch()));
  }

  windows.valid = Image(last.x - first.x + 1, last.y - first.y + 1);
  const Position middle{(first.x + last.x) / 2.0, (first.y + last.y) / 2.0};
  const double skew_px =
      std::max(std::abs(lattice.down.x) * (last.y - middle.y), std::abs(lattice.across.y) * (last.x - middle.x));
  if (!lattice.is_hexagonal && skew_px <= grid_tolerance_px(lattice)) {
    windows.grid = {
        fit_axis(best_corner(first.x, middle.y).x, best_corner(last.x, middle.y).x, windows.valid.width, most.x),
        fit_axis(best_corner(middle.x, first.y).y, best_corner(middle.x, last.y).y, windows.valid.height, most.y)};
  }
  for (const Spot& spot : windows.spots) {
    const Point cell{spot.column - first.x, spot.row - first.y};
    windows.valid.at(cell.x, cell.y) = 1;
    Position corner = on_detector(best_corner(spot.column, spot.row));
    if (windows.grid) {
      const auto& [x, y] = *windows.grid;
      corner = {x.origin + cell.x * x.pitch, y.origin + cell.y * y.pitch};
    }
    windows.corners.push_back({nearest_integer(corner.x), nearest_integer(corner.y)});
  }
  return windows;
}

}  // namespace tau0::geometry
