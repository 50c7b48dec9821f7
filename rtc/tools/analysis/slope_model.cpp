#include "rtc/tools/analysis/slope_model.hpp"

namespace tau0::analysis {
namespace {

constexpr double structure_steps = 64;  // For each lenslet.
constexpr int subaperture_cells = 6;    // Across a lenslet.
constexpr int subaperture_span = (SubapertureModel::reach + 1) * subaperture_cells + 1;
constexpr int subaperture_offsets = 2 * SubapertureModel::reach + 1;
constexpr int curvature_steps = 8;
constexpr int curvature_span = CurvatureModel::reach * curvature_steps + 1;
constexpr double usual_outer_scale = 100;  // In lenslets. Nearby covariances hardly depend on it.

std::size_t index_in(int x, int y, int width) {
  const int index = std::abs(y) * width + std::abs(x);
  return static_cast<std::size_t>(index);
}

/// On a square lattice of so many steps to a lenslet.
std::vector<double> structure_lattice(int span, int steps) {
  const auto model = lenslet_turbulence(usual_outer_scale, 1.5 * span / steps);
  std::vector<double> table;
  for (int y = 0; y < span; ++y) {
    for (int x = 0; x < span; ++x) table.push_back(model.structure(1.0 * x / steps, 1.0 * y / steps));
  }
  return table;
}

}  // namespace

double slope_variance_unit(double side_m) {
  return r0_wavelength_m * r0_wavelength_m / std::cbrt(side_m);
}

reconstruction::VonKarman lenslet_turbulence(double outer_scale, double reach) {
  return {outer_scale, 1, 1, structure_steps, static_cast<std::size_t>((reach + 3) * structure_steps)};
}

// A slope is the difference of the mean paths along two edges, and two parallel edges overlap in a triangle.
double slope_covariance(const reconstruction::VonKarman& model, double along, double across) {
  constexpr int nodes = 32;
  double sum = 0;
  for (int node = 0; node < nodes; ++node) {
    const double shift = (2 * node + 1.0) / nodes - 1;
    const double y = across + shift;
    sum += (1 - std::abs(shift)) *
           (model.structure(along + 1, y) + model.structure(along - 1, y) - 2 * model.structure(along, y));
  }
  return sum / nodes;
}

SubapertureModel::SubapertureModel(const Lenslets& lenslets)
    : lenslets_(lenslets),
      structure_(structure_lattice(subaperture_span, subaperture_cells)),
      known_(4 * lenslets.count() * subaperture_offsets * subaperture_offsets, NAN) {
  for (std::size_t slope = 0; slope < 2 * lenslets.count(); ++slope) taps_.push_back(taps_of(slope));
}

// Each cell's gradient comes from its corners, and counts by its share of the light.
std::vector<SubapertureModel::Tap> SubapertureModel::taps_of(std::size_t slope) const {
  const Point position = lenslets_.positions[slope % lenslets_.count()];
  constexpr int corners = subaperture_cells + 1;
  constexpr double cell = 1.0 / subaperture_cells;
  std::vector<double> weights(std::size_t{corners} * corners);
  double light = 0;
  for (int index = 0; index < subaperture_cells * subaperture_cells; ++index) {
    const auto [y, x] = std::div(index, subaperture_cells);
    const double share = lenslets_.lit_share({position.x + x * cell, position.y + y * cell}, cell) + 1e-9;
    light += share;
    for (const Point end : {Point{0, 0}, Point{1, 0}, Point{0, 1}, Point{1, 1}})
      weights[index_in(x + end.x, y + end.y, corners)] += share * ((slope < lenslets_.count() ? end.x : end.y) - 0.5);
  }
  std::vector<Tap> taps;
  for (int index = 0; index < corners * corners; ++index) {
    const auto [y, x] = std::div(index, corners);
    const double weight = weights[index_in(x, y, corners)] / (light * cell);
    if (std::abs(weight) > 1e-12)
      taps.push_back(Tap{position.x * subaperture_cells + x, position.y * subaperture_cells + y, weight});
  }
  return taps;
}

double SubapertureModel::covariance(std::size_t first, std::size_t second) const {
  if (first > second) std::swap(first, second);
  const std::size_t count = lenslets_.count();
  const Point from = lenslets_.positions[first % count];
  const Point to = lenslets_.positions[second % count];
  double& known = known_[(2 * first + second / count) * subaperture_offsets * subaperture_offsets +
                         index_in(to.x - from.x + reach, to.y - from.y + reach, subaperture_offsets)];
  if (!std::isnan(known)) return known;
  double sum = 0;
  for (const Tap& a : taps_[first]) {
    for (const Tap& b : taps_[second])
      sum += a.weight * b.weight * structure_[index_in(a.x - b.x, a.y - b.y, subaperture_span)];
  }
  return known = -sum / 2;
}

// Along each axis, a curvature is the second difference of the mean paths along three edges, two lenslets long.
CurvatureModel::CurvatureModel() {
  constexpr int span = curvature_span + 2 * curvature_steps;
  const std::vector<double> structure = structure_lattice(span, curvature_steps);
  std::vector<std::pair<Point, double>> taps;
  for (int edge = -1; edge <= 1; ++edge) {
    for (int along = 1 - curvature_steps; along < curvature_steps; along += 2) {
      taps.emplace_back(Point{edge * curvature_steps, along}, edge == 0 ? -2 : 1);
      taps.emplace_back(Point{along, edge * curvature_steps}, edge == 0 ? -2 : 1);
    }
  }
  for (int index = 0; index < curvature_span * curvature_span; ++index) {
    const auto [y, x] = std::div(index, curvature_span);
    double sum = 0;
    for (const auto& [a, first] : taps) {
      for (const auto& [b, second] : taps)
        sum += first * second * structure[index_in(x + a.x - b.x, y + a.y - b.y, span)];
    }
    table_.push_back(sum);
  }
  for (const double peak = table_[0]; double& value : table_) value /= peak;
}

double CurvatureModel::correlation(double x, double y) const noexcept {
  const Xy steps{std::abs(x) * curvature_steps, std::abs(y) * curvature_steps};
  if (!(std::max(steps.x, steps.y) < curvature_span - 1)) return 0;
  const Point below{static_cast<int>(steps.x), static_cast<int>(steps.y)};
  const auto along_row = [&](int row) {
    const double* pair = &table_[index_in(below.x, row, curvature_span)];
    return pair[0] + (steps.x - below.x) * (pair[1] - pair[0]);
  };
  const double lower = along_row(below.y);
  return lower + (steps.y - below.y) * (along_row(below.y + 1) - lower);
}

}  // namespace tau0::analysis
