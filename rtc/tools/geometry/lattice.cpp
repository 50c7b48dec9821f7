// The regular grid behind a Shack-Hartmann sensor's spots: guessed from a frame's spectrum, and fitted to its spots.
#include <algorithm>
#include <complex>
#include <cstdlib>
#include <numbers>
#include <set>

#include "rtc/base/ranges.hpp"
#include "rtc/tools/geometry/shack_hartmann.hpp"
#include "rtc/tools/geometry/spectrum.hpp"

namespace tau0::geometry {
namespace {

using std::numbers::pi;

constexpr std::size_t most_guesses = 10;

double dot(Position a, Position b) {
  return a.x * b.x + a.y * b.y;
}
double cross(Position a, Position b) {
  return a.x * b.y - a.y * b.x;
}

/// The two fundamental frequencies of a lattice.
struct Fundamentals {
  Position across;
  Position down;
  bool is_hexagonal = false;
  double strength = 0;
};

/// Those of the lattice of this kind that has a peak, if the spectrum has the others too.
std::optional<Fundamentals> fundamentals_at(const Spectrum& spectrum, Position across, bool is_hexagonal) {
  // The waves of a hexagonal lattice are 120° apart, so that its own steps are 60° apart. It has a third between them.
  const double turn = is_hexagonal ? pi / 3 : pi / 2;
  if (is_hexagonal && across.y > 0.1 * across.x) return std::nullopt;  // It has another peak 60° before this one.
  if (!is_hexagonal && std::abs(across.y) > 1.2 * across.x) return std::nullopt;
  const Position down = spectrum.peak_near(across.rotated(pi - turn));
  if (std::abs(std::atan2(cross(across, down), dot(across, down)) - (pi - turn)) > 0.2) return std::nullopt;
  double weakest = std::min(spectrum.at(across), spectrum.at(down));
  if (is_hexagonal) weakest = std::min(weakest, spectrum.at(across + down));
  // The pupil's own spectrum is rings, which are as bright between the lattice's directions as along them.
  const double between = (spectrum.at(across.rotated(turn / 2)) + spectrum.at(across.rotated(-turn / 2))) / 2;
  if (weakest <= between) return std::nullopt;
  return Fundamentals{across, down, is_hexagonal, weakest - between};
}

/// Where a wave's crests lie, in cycles from the pixel (0, 0).
double phase_of(const Image& image, Position frequency) {
  std::vector<std::complex<double>> phasors(static_cast<std::size_t>(image.width));
  for (std::size_t x = 0; x < phasors.size(); ++x)
    phasors[x] = std::polar(1.0, 2 * pi * frequency.x * static_cast<double>(x));
  std::complex<double> sum;
  for (int y = 0; y < image.height; ++y) {
    std::complex<double> row;
    for (int x = 0; x < image.width; ++x) row += double{image.at(x, y)} * phasors[static_cast<std::size_t>(x)];
    sum += row * std::polar(1.0, 2 * pi * frequency.y * y);
  }
  return std::arg(sum) / (2 * pi);
}

Lattice lattice_of(const Image& image, const Fundamentals& fundamentals) {
  const double area = 1 / cross(fundamentals.across, fundamentals.down);
  Lattice lattice{{},
                  area * Position{fundamentals.down.y, -fundamentals.down.x},
                  area * Position{-fundamentals.across.y, fundamentals.across.x},
                  fundamentals.is_hexagonal};
  lattice.origin = lattice.node(phase_of(image, fundamentals.across), phase_of(image, fundamentals.down));
  // The same nodes have other steps, turned by the angle between these two.
  const Position across = lattice.across;
  const Position down = lattice.down;
  const double most_deg = lattice.is_hexagonal ? 30 : 45;
  const double rotation_deg = lattice.rotation_deg();
  const double shear = lattice.is_hexagonal ? 1 : 0;
  if (rotation_deg > most_deg) return {lattice.origin, shear * across - down, across, lattice.is_hexagonal};
  if (rotation_deg < -most_deg) return {lattice.origin, down, shear * down - across, lattice.is_hexagonal};
  return lattice;
}

}  // namespace

Position Lattice::cell_at(Position position) const {
  return 1 / cross(across, down) * Position{cross(position - origin, down), cross(across, position - origin)};
}

Point Lattice::nearest_node(Position position) const {
  const Position cell = cell_at(position);
  Point nearest{nearest_integer(cell.x), nearest_integer(cell.y)};
  if (!is_hexagonal) return nearest;
  // Three coordinates that add up to 0 describe such a lattice. The one that rounding changes most follows the others.
  const int third = nearest_integer(-cell.x - cell.y);
  const Position change{std::abs(nearest.x - cell.x), std::abs(nearest.y - cell.y)};
  if (std::max(change.x, change.y) < std::abs(third + cell.x + cell.y)) return nearest;
  return change.x > change.y ? Point{-third - nearest.y, nearest.y} : Point{nearest.x, -third - nearest.x};
}

std::span<const Point> Lattice::steps() const {
  static constexpr std::array all{Point{1, 0}, Point{-1, 0}, Point{0, 1}, Point{0, -1}, Point{-1, 1}, Point{1, -1}};
  return std::span(all).first(is_hexagonal ? 6 : 4);
}

double Lattice::cell_area() const {
  return cross(across, down);
}

double Lattice::rotation_deg() const {
  const Position sum = across + down.rotated(is_hexagonal ? -pi / 3 : -pi / 2);
  return std::atan2(sum.y, sum.x) * 180 / pi;
}

std::vector<Lattice> guess_lattices(const Image& image, std::optional<double> pitch) {
  const double least = pitch ? *pitch / 1.2 : least_pitch;
  const double most = pitch ? *pitch * 1.2 : std::min(image.width, image.height) / 2.7;
  const Spectrum spectrum(image);
  std::vector<Fundamentals> candidates;
  for (const Position across : spectrum.peaks()) {
    for (const bool is_hexagonal : {false, true}) {
      const double its_pitch = (is_hexagonal ? 2 / std::numbers::sqrt3 : 1) / across.length();
      if (its_pitch < least || its_pitch > most) continue;
      if (const auto found = fundamentals_at(spectrum, across, is_hexagonal)) candidates.push_back(*found);
    }
  }
  if (candidates.empty()) return {};
  std::sort(candidates.begin(), candidates.end(), [](auto& a, auto& b) { return a.strength > b.strength; });

  // Small spots have harmonics as strong as the fundamental, so among the strong the lowest frequency comes first.
  const auto weak = std::find_if(candidates.begin(), candidates.end(), [&](const Fundamentals& fundamentals) {
    return fundamentals.strength < 0.5 * candidates[0].strength;
  });
  std::sort(candidates.begin(), weak, [](auto& a, auto& b) { return a.across.length() < b.across.length(); });
  candidates.resize(std::min(candidates.size(), most_guesses));
  return mapped(candidates, [&](const Fundamentals& fundamentals) { return lattice_of(image, fundamentals); });
}

std::optional<Lattice> fit_lattice(std::span<const Spot> spots, bool is_hexagonal) {
  const auto cell_of = [](const Spot& spot) {
    return Position{static_cast<double>(spot.column), static_cast<double>(spot.row)};
  };
  Position mean_cell;
  Position mean_centre;
  for (const Spot& spot : spots) {
    mean_cell = mean_cell + 1 / static_cast<double>(spots.size()) * cell_of(spot);
    mean_centre = mean_centre + 1 / static_cast<double>(spots.size()) * spot.centre;
  }
  Position cell_by_column;
  Position cell_by_row;
  Position centre_by_column;
  Position centre_by_row;
  for (const Spot& spot : spots) {
    const Position cell = cell_of(spot) - mean_cell;
    cell_by_column = cell_by_column + cell.x * cell;
    cell_by_row = cell_by_row + cell.y * cell;
    centre_by_column = centre_by_column + cell.x * spot.centre;
    centre_by_row = centre_by_row + cell.y * spot.centre;
  }
  const double determinant = cross(cell_by_column, cell_by_row);
  if (determinant < 0.1) return std::nullopt;
  Lattice lattice{mean_centre, 1 / determinant * (cell_by_row.y * centre_by_column - cell_by_row.x * centre_by_row),
                  1 / determinant * (cell_by_column.x * centre_by_row - cell_by_column.y * centre_by_column),
                  is_hexagonal};
  lattice.origin = lattice.node(-mean_cell.x, -mean_cell.y);
  return lattice;
}

std::vector<Spot> with_lit_neighbour(const Lattice& lattice, std::span<const Spot> cells, double least_flux) {
  std::vector<Spot> spots;
  std::set<std::pair<int, int>> lit;
  for (const Spot& cell : cells) {
    if (cell.flux <= 0 || cell.flux < least_flux) continue;
    spots.push_back(cell);
    lit.emplace(cell.column, cell.row);
  }
  std::erase_if(spots, [&](const Spot& spot) {
    return std::ranges::none_of(lattice.steps(), [&](Point step) {
      return lit.contains({spot.column + step.x, spot.row + step.y});
    });
  });
  return spots;
}

double scatter_of(const Lattice& lattice, std::span<const Spot> spots) {
  double sum = 0;
  for (const Spot& spot : spots) sum += std::pow((spot.centre - lattice.node(spot.column, spot.row)).length(), 2);
  return std::sqrt(sum / static_cast<double>(std::max<std::size_t>(spots.size(), 1)));
}

}  // namespace tau0::geometry
