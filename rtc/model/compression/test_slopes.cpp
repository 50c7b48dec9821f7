#include "rtc/model/compression/test_slopes.hpp"

#include <cmath>
#include <numbers>
#include <random>

namespace tau0::compression {
namespace {

using algebra::Dense;

constexpr std::size_t white_vectors = 16;
constexpr std::size_t vector_count = 64;  // The rest are turbulent.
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

/// All sensors see the same turbulence, so that it cancels where a tomographic matrix takes their differences.
Dense make_slopes(const System& system) {
  std::mt19937 random(1);
  Dense vectors(vector_count, system.slope_count());
  for (double& slope : std::span(vectors.values).first(white_vectors * vectors.columns))
    slope = std::normal_distribution<double>()(random);
  for (std::size_t s = 0; s < system.sensors.size(); ++s) {
    random.seed(2);
    for (std::size_t v = white_vectors; v < vectors.rows; ++v) {
      const std::span<double> slopes = vectors.row(v).subspan(system.first_slope(s), system.sensors[s].slope_count());
      for (int wave = 0; wave < waves_in_a_screen; ++wave) add_wave(system.sensors[s], random, slopes);
    }
  }
  return algebra::transpose(vectors);
}

/// Both are actuators × vectors. A few actuators' product is often near zero by chance, so theirs counts as no less
/// than its mean.
double worst_error(std::span<const double> found, std::span<const double> exact) {
  constexpr std::size_t few_actuators = 32;
  std::array<double, vector_count> errors{};
  std::array<double, vector_count> norms{};
  for (std::size_t i = 0; i < exact.size(); ++i) {
    errors.at(i % vector_count) += std::pow(found[i] - exact[i], 2);
    norms.at(i % vector_count) += std::pow(exact[i], 2);
  }
  double worst = 0;
  for (std::size_t v = 0; v < vector_count; ++v) {
    const auto kind =
        v < white_vectors ? std::span(norms).first(white_vectors) : std::span(norms).subspan(white_vectors);
    const double mean = std::reduce(kind.begin(), kind.end()) / static_cast<double>(kind.size());
    const double norm = std::max(norms.at(v), exact.size() <= few_actuators * vector_count ? mean : 0);
    if (errors.at(v) != 0) worst = std::isfinite(errors.at(v)) ? std::max(worst, errors.at(v) / norm) : HUGE_VAL;
  }
  return std::sqrt(worst);
}

std::vector<double> sum_of(const std::vector<std::vector<double>>& parts) {
  std::vector<double> sum(parts[0].size());
  for (const std::vector<double>& part : parts) std::ranges::transform(sum, part, sum.begin(), std::plus());
  return sum;
}

}  // namespace

TestSlopes::TestSlopes(const System& system, const Matrix& matrix)
    : system_(system),
      slopes_(make_slopes(system)),
      exact_(multiply(matrix, Precision::f32)),
      half_precision_error_(error_of(multiply(matrix, Precision::f16))) {}

TestSlopes::Products TestSlopes::multiply(const Matrix& matrix, Precision entries) const {
  constexpr std::size_t rows_at_once = 32;  // So few that BLAS starts no thread.
  Products products;
  for (std::size_t s = 0; s < system_.sensors.size(); ++s) {
    const std::size_t first_slope = system_.first_slope(s);
    const std::size_t count = system_.sensors[s].slope_count();
    const auto slopes = std::span(slopes_.values).subspan(first_slope * vector_count, count * vector_count);
    Dense product(0, vector_count);
    for (std::size_t first = 0; first < matrix.outputs(); first += rows_at_once) {
      Dense rows(std::min(rows_at_once, matrix.outputs() - first), count);
      for (std::size_t r = 0; r < rows.rows; ++r) {
        for (std::size_t c = 0; c < count; ++c) rows(r, c) = rounded(matrix.at(first + r, first_slope + c), entries);
      }
      product.append_rows(algebra::product(rows, {slopes, vector_count}));
    }
    products.push_back(std::move(product.values));
  }
  return products;
}

double TestSlopes::error_of(const CompressedMatrix& compressed) const {
  Products products;
  for (std::size_t s = 0; s < system_.sensors.size(); ++s)
    products.push_back(
        compressed.times(slopes_.values, vector_count, system_.first_slope(s), system_.first_slope(s + 1)));
  return error_of(products);
}

double TestSlopes::error_of(const Products& products) const {
  double worst = worst_error(sum_of(products), sum_of(exact_));
  for (std::size_t m = 0; m < system_.mirrors.size(); ++m) {
    const auto part = [&](std::span<const double> all) {
      return all.subspan(system_.first_actuator(m) * vector_count, system_.mirrors[m].actuators * vector_count);
    };
    for (std::size_t s = 0; s < products.size(); ++s)
      worst = std::max(worst, worst_error(part(products[s]), part(exact_[s])));
  }
  return worst;
}

}  // namespace tau0::compression
