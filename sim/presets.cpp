#include "sim/presets.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "rtc/base/error.hpp"
#include "sim/least_squares.hpp"

namespace tau0::sim {
namespace {

constexpr double stroke_pixels = 10;   // A unit of command is this slope over one pitch.
constexpr double stroke_signal = 2.5;  // Likewise, for a pyramid.
constexpr double reach_pitches = 2.6;
constexpr double damping = 1e-3;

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
  cells.resize(preset.actuators[0]);
  return in_row_order(cells);
}

/// One mirror's effect on one sensor, whose x slopes begin at `block`.
void fill_interaction(const Preset& preset, const Star& star, const Conjugation& mirror, float* block) {
  const std::vector<Cell> windows = valid_cells(preset);
  const std::vector<Cell> actuators = actuator_cells(preset);
  const double cell_m = preset_diameter_m / preset.cells;
  const double stroke = preset.type == SensorType::pyramid ? stroke_signal : stroke_pixels;
  const std::size_t columns = preset.actuator_count();
  for (std::size_t w = 0; w < windows.size(); ++w) {
    const Xy at_m = star.crossing({windows[w].x * cell_m, windows[w].y * cell_m}, mirror.altitude_m);
    for (std::size_t a = 0; a < actuators.size(); ++a) {
      const Cell offset{0, at_m.x / mirror.pitch_m - actuators[a].x, at_m.y / mirror.pitch_m - actuators[a].y};
      if (offset.squared_radius() > reach_pitches * reach_pitches) continue;
      // The gradient of a Gaussian influence function, at the subaperture's centre.
      const double radial = stroke * 2 * std::log(preset_coupling) * std::pow(preset_coupling, offset.squared_radius());
      block[w * columns + a] = static_cast<float>(radial * offset.x);
      block[(windows.size() + w) * columns + a] = static_cast<float>(radial * offset.y);
    }
  }
}

}  // namespace

std::size_t Preset::actuator_count() const {
  return std::accumulate(actuators.begin(), actuators.end(), std::size_t{0});
}

const std::vector<Preset>& presets() {
  using enum SensorType;
  static const std::vector<Preset> all{
      {"bench-sh", shack_hartmann, 1, 128, 16, 208, {241}, 1000, 500, true, 16},
      {"bench-pyramid", pyramid, 1, 80, 32, 812, {241}, 1000, 500, true, 16},
      {"bench-mcao", shack_hartmann, 4, 128, 16, 208, {241, 241}, 1000, 500, true, 16},
      {"vlt-sh", shack_hartmann, 1, 240, 40, 1240, {1377}, 1000, 500, true, 40, 0.14},
      {"elt-scao-sh", shack_hartmann, 1, 800, 80, 4616, {5318}, 1000, 256, false},
      {"elt-scao-pyramid", pyramid, 1, 240, 100, 7200, {5318}, 1000, 500, false},
      {"elt-mcao", shack_hartmann, 6, 1600, 80, 4616, {5318, 5341, 5341}, 500, 1024, false},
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
  return mirror == 0 ? Conjugation{0, pitch_m} : Conjugation{9000, 1.2 * pitch_m};
}

Xy guide_star_arcsec(const Preset& preset, std::size_t sensor) {
  constexpr double corner = 15;
  return preset.sensors == 1 ? Xy{} : Xy{sensor % 2 == 0 ? -corner : corner, sensor < 2 ? -corner : corner};
}

std::vector<float> actuator_mask(const Preset& preset) {
  std::vector<float> mask(std::size_t{preset.pitches + 1} * (preset.pitches + 1));
  for (const Cell& cell : actuator_cells(preset)) mask[cell.index] = 1;
  return mask;
}

std::vector<float> interaction_matrix(const Preset& preset) {
  std::vector<float> matrix(preset.slope_count() * preset.actuator_count());
  for (std::size_t s = 0; s < preset.sensors; ++s) {
    for (std::size_t m = 0; m < preset.actuators.size(); ++m) {
      fill_interaction(preset, {guide_star_arcsec(preset, s)}, conjugation_of(preset, m),
                       &matrix[s * matrix.size() / preset.sensors + m * preset.actuators[0]]);
    }
  }
  return matrix;
}

void for_each_matrix_row(const Preset& preset, const std::function<void(std::span<const float>)>& take) {
  const std::size_t slopes = preset.slope_count();
  if (preset.has_optics) {
    const std::vector<float> matrix = damped_inverse(interaction_matrix(preset), preset.actuator_count(), damping);
    for (std::size_t first = 0; first < matrix.size(); first += slopes) take(std::span(matrix).subspan(first, slopes));
    return;
  }
  // Each row is a stretch of one long random sequence. It is small enough that an open-ended loop stays within limits.
  std::mt19937 random(preset.subapertures);
  const float bound = 0.01F / std::sqrt(static_cast<float>(slopes));
  std::uniform_real_distribution<float> entry(-bound, bound);
  std::vector<float> sequence(slopes + preset.actuator_count());
  for (float& value : sequence) value = entry(random);
  for (std::size_t a = 0; a < preset.actuator_count(); ++a) take(std::span(sequence).subspan(a, slopes));
}

}  // namespace tau0::sim
