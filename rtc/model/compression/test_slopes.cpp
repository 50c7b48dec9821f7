#include "rtc/model/compression/test_slopes.hpp"

#include <cmath>
#include <numbers>
#include <random>

namespace tau0::compression {
namespace {

using algebra::Dense;

constexpr std::size_t white_vectors = 16;
constexpr std::size_t turbulent_vectors = 48;
constexpr int waves_in_a_screen = 64;

/// Adds the gradient of a plane wave of a Kolmogorov screen, between the size of the pupil and that of a subaperture.
/// Where a sensor's values are no gradients, it gives them the same spectrum.
void add_wave(const Sensor& sensor, std::mt19937& random, std::span<double> slopes) {
  constexpr double turn = 2 * std::numbers::pi;
  const auto uniform = [&] { return std::uniform_real_distribution<double>()(random); };
  const double across = static_cast<double>(std::max(sensor.width, sensor.height)) / sensor.window;
  const double cycles = std::pow(4 * across, -uniform()) / 2;  // In a subaperture.
  const double angle = turn * uniform();
  const double phase = turn * uniform();
  const double amplitude = std::pow(cycles, 1.0 / 6);
  const std::array direction{std::cos(angle), std::sin(angle)};
  const std::size_t count = sensor.subapertures.size();
  for (std::size_t i = 0; i < count; ++i) {
    const double distance = direction[0] * sensor.subapertures[i].x + direction[1] * sensor.subapertures[i].y;
    const double gradient = amplitude * std::cos(turn * cycles * distance / sensor.window + phase);
    for (std::size_t axis = 0; axis < slopes.size() / count; ++axis)
      slopes[axis * count + i] += gradient * direction.at(axis);
  }
}

Dense make_slopes(const System& system) {
  std::mt19937 random(1);
  Dense vectors(white_vectors + turbulent_vectors, system.slope_count());
  for (double& slope : std::span(vectors.values).first(white_vectors * vectors.columns))
    slope = std::normal_distribution<double>()(random);
  for (std::size_t v = white_vectors; v < vectors.rows; ++v) {
    for (std::size_t s = 0; s < system.sensors.size(); ++s) {
      const std::span<double> slopes = vectors.row(v).subspan(system.first_slope(s), system.sensors[s].slope_count());
      for (int wave = 0; wave < waves_in_a_screen; ++wave) add_wave(system.sensors[s], random, slopes);
    }
  }
  return algebra::transpose(vectors);
}

Dense multiply(const Matrix& matrix, Precision entries, const Dense& slopes) {
  constexpr std::size_t rows_at_once = 32;  // So few that BLAS starts no thread.
  Dense products(0, slopes.columns);
  for (std::size_t first = 0; first < matrix.actuators(); first += rows_at_once) {
    Dense rows(std::min(rows_at_once, matrix.actuators() - first), matrix.slopes());
    for (std::size_t r = 0; r < rows.rows; ++r) {
      for (std::size_t c = 0; c < rows.columns; ++c) rows(r, c) = rounded(matrix.at(first + r, c), entries);
    }
    products.append_rows(algebra::product(rows, slopes));
  }
  return products;
}

}  // namespace

TestSlopes::TestSlopes(const System& system, const Matrix& matrix)
    : slopes_(make_slopes(system)),
      products_(multiply(matrix, Precision::f32, slopes_)),
      half_precision_error_(error_of(multiply(matrix, Precision::f16, slopes_).values)) {}

double TestSlopes::error_of(const CompressedMatrix& compressed) const {
  return error_of(compressed.times(slopes_.values, slopes_.columns));
}

double TestSlopes::error_of(std::span<const double> products) const {
  double worst = 0;
  for (std::size_t v = 0; v < products_.columns; ++v) {
    double error = 0;
    double norm = 0;
    for (std::size_t i = v; i < products.size(); i += products_.columns) {
      error += std::pow(products[i] - products_.values[i], 2);
      norm += std::pow(products_.values[i], 2);
    }
    if (error != 0) worst = std::isfinite(error) ? std::max(worst, std::sqrt(error / norm)) : HUGE_VAL;
  }
  return worst;
}

}  // namespace tau0::compression
