#include "sim/presets.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "rtc/base/error.hpp"

namespace tau0::sim {
namespace {

constexpr double stroke_pixels = 10;   // A unit of command is this slope over one pitch.
constexpr double stroke_signal = 2.5;  // Likewise, for a pyramid.
constexpr double reach_pitches = 2.6;

/// A cell of a square grid, placed from the grid's centre in pitches.
struct Cell {
  std::size_t index;
  double x;
  double y;

  [[nodiscard]] double squared_radius() const { return x * x + y * y; }
};

std::vector<Cell> cells_from_centre(std::size_t side) {
  std::vector<Cell> cells;
  const double centre = static_cast<double>(side - 1) / 2;
  for (std::size_t y = 0; y < side; ++y) {
    for (std::size_t x = 0; x < side; ++x) {
      cells.push_back({cells.size(), static_cast<double>(x) - centre, static_cast<double>(y) - centre});
    }
  }
  std::stable_sort(cells.begin(), cells.end(),
                   [](const Cell& a, const Cell& b) { return a.squared_radius() < b.squared_radius(); });
  return cells;
}

std::vector<Cell> in_row_order(std::vector<Cell> cells) {
  std::sort(cells.begin(), cells.end(), [](const Cell& a, const Cell& b) { return a.index < b.index; });
  return cells;
}

std::vector<Cell> valid_cells(const Preset& preset) {
  std::vector<Cell> cells = cells_from_centre(preset.cells);
  std::erase_if(cells, [&](const Cell& cell) { return 4 * cell.squared_radius() > preset.cells * preset.cells; });
  return in_row_order({cells.end() - preset.subapertures, cells.end()});
}

/// At the subapertures' corners (Fried's geometry).
std::vector<Cell> actuator_cells(const Preset& preset) {
  std::vector<Cell> cells = cells_from_centre(preset.pitches + 1);
  std::erase_if(cells, [&](const Cell& cell) { return cell.squared_radius() < std::pow(preset.hole_pitches, 2); });
  cells.resize(preset.actuators[0]);
  return in_row_order(cells);
}

/// One mirror's effect on one sensor, whose slopes are these rows.
void fill_interaction(const Preset& preset, const Star& star, std::size_t mirror_index,
                      std::span<std::vector<SparseEntry>> rows) {
  const Conjugation mirror = conjugation_of(preset, mirror_index);
  const std::vector<Cell> windows = valid_cells(preset);
  const std::vector<Cell> actuators = actuator_cells(preset);
  const double cell_m = preset_diameter_m / preset.cells;
  const double stroke = preset.type == SensorType::pyramid ? stroke_signal : stroke_pixels;
  for (std::size_t w = 0; w < windows.size(); ++w) {
    const Xy at_m = star.crossing({windows[w].x * cell_m, windows[w].y * cell_m}, mirror.altitude_m);
    for (std::size_t a = 0; a < actuators.size(); ++a) {
      const Cell offset{0, at_m.x / mirror.pitch_m - actuators[a].x, at_m.y / mirror.pitch_m - actuators[a].y};
      if (offset.squared_radius() > reach_pitches * reach_pitches) continue;
      // The gradient of a Gaussian influence function, at the subaperture's centre.
      const double radial = stroke * 2 * std::log(preset_coupling) * std::pow(preset_coupling, offset.squared_radius());
      const auto column = static_cast<std::uint32_t>(mirror_index * actuators.size() + a);
      rows[w].push_back({column, static_cast<float>(radial * offset.x)});
      rows[windows.size() + w].push_back({column, static_cast<float>(radial * offset.y)});
    }
  }
}

}  // namespace

std::size_t Preset::actuator_count() const {
  return std::accumulate(actuators.begin(), actuators.end(), std::size_t{0});
}

const std::vector<Preset>& presets() {
  using enum SensorType;
  using enum PresetMatrix;
  static const std::vector<NaturalStar> natural_stars{{{-22, -12}, 2}, {{22, -12}, 2}, {{0, 25}, 1}};
  static const std::vector<Preset> all{
      {"bench-sh", shack_hartmann, 1, 128, 16, 208, {241}, 1000, 500, damped, 16, true},
      {"bench-pyramid", pyramid, 1, 80, 32, 812, {241}, 1000, 500, damped, 16, true},
      {"bench-mcao", shack_hartmann, 4, 128, 16, 208, {241, 241}, 1000, 500, damped, 16, true},
      {"lgs-mcao", shack_hartmann, 5, 128, 16, 208, {241, 241}, 1000, 500, damped, 16, true, 0, 0, natural_stars},
      {"vlt-sh", shack_hartmann, 1, 240, 40, 1240, {1377}, 1000, 500, regularised, 40, true, 0.14},
      {"elt-scao-sh", shack_hartmann, 1, 800, 80, 4616, {5318}, 1000, 256, regularised, 80, false, 0.28, 9},
      {"elt-scao-pyramid", pyramid, 1, 240, 100, 7200, {5318}, 1000, 500, regularised, 80, false, 0.28, 9},
      {"elt-mcao", shack_hartmann, 6, 1600, 80, 4616, {5318, 5341, 5341}, 500, 1024, random},
  };
  return all;
}

const Preset& find_preset(const std::string& name) {
  std::vector<std::string> names;
  for (const Preset& preset : presets()) {
    if (preset.name == name) return preset;
    names.push_back(preset.name);
  }
  throw InputError(fmt::format("there is no preset \"{}\"", name),
                   fmt::format("the presets are {}", fmt::join(names, ", ")));
}

std::vector<float> valid_mask(const Preset& preset) {
  std::vector<float> mask(std::size_t{preset.cells} * preset.cells);
  for (const Cell& cell : valid_cells(preset)) mask[cell.index] = 1;
  return mask;
}

Conjugation conjugation_of(const Preset& preset, std::size_t mirror) {
  const double pitch_m = preset_diameter_m / preset.pitches;
  // The upper one is wider, to span the beams of all stars.
  return mirror == 0 ? Conjugation{0, pitch_m} : Conjugation{9000, (preset.has_lasers() ? 1.3 : 1.2) * pitch_m};
}

Xy guide_star_arcsec(const Preset& preset, std::size_t sensor) {
  if (preset.sensors == 1 || sensor == 4) return {};
  const double corner = preset.has_lasers() ? 20 : 15;
  return {sensor % 2 == 0 ? -corner : corner, sensor < 2 ? -corner : corner};
}

std::vector<float> actuator_mask(const Preset& preset) {
  std::vector<float> mask(std::size_t{preset.pitches + 1} * (preset.pitches + 1));
  for (const Cell& cell : actuator_cells(preset)) mask[cell.index] = 1;
  return mask;
}

SparseMatrix sparse_interaction(const Preset& preset) {
  SparseMatrix matrix(preset.slope_count());
  const std::size_t slopes = matrix.size() / preset.sensors;
  for (std::size_t s = 0; s < preset.sensors; ++s) {
    for (std::size_t m = 0; m < preset.actuators.size(); ++m)
      fill_interaction(preset, {guide_star_arcsec(preset, s)}, m, std::span(matrix).subspan(s * slopes, slopes));
  }
  return matrix;
}

std::vector<float> interaction_matrix(const Preset& preset) {
  const SparseMatrix sparse = sparse_interaction(preset);
  const std::size_t actuators = preset.actuator_count();
  std::vector<float> matrix(sparse.size() * actuators);
  for (std::size_t i = 0; i < sparse.size(); ++i) {
    for (const SparseEntry& entry : sparse[i]) matrix[i * actuators + entry.column] = entry.value;
  }
  return matrix;
}

SparseMatrix mirror_laplacian(const Preset& preset) {
  const std::vector<Cell> cells = actuator_cells(preset);
  SparseMatrix matrix(cells.size());
  for (std::uint32_t a = 0; a < cells.size(); ++a) {
    for (std::uint32_t b = 0; b < cells.size(); ++b) {
      if (std::abs(cells[a].x - cells[b].x) + std::abs(cells[a].y - cells[b].y) == 1) matrix[a].push_back({b, -1});
    }
    matrix[a].push_back({a, static_cast<float>(matrix[a].size())});
  }
  return matrix;
}

}  // namespace tau0::sim
