#include "rtc/tools/reconstruction/turbulence.hpp"

#include "rtc/base/wide_vectors.hpp"

namespace tau0::reconstruction {
namespace {

TAU0_WIDE_VECTORS void add_interpolated(const double* __restrict table, int last, double steps_per_unit, Xy from,
                                        const double* __restrict x, const double* __restrict y, double weight,
                                        double* __restrict sums, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) {
    const double steps =
        std::sqrt((from.x - x[i]) * (from.x - x[i]) + (from.y - y[i]) * (from.y - y[i])) * steps_per_unit;
    const int whole = std::min(static_cast<int>(steps), last);
    sums[i] += weight * (table[whole] + (steps - whole) * (table[whole + 1] - table[whole]));
  }
}

}  // namespace

VonKarman::VonKarman(double outer_scale, double r0, double wavelength, double steps_per_unit, std::size_t steps)
    : steps_per_unit_(steps_per_unit), table_(steps) {
  using std::numbers::pi;
  // The exact value is Γ(5/6)/2^(1/6) = 1.0056 times this. That is 0.3% in r0, far within the error of an estimate.
  const double saturation = std::pow(2, 1.0 / 6) * std::tgamma(11.0 / 6) / std::pow(pi, 8.0 / 3) *
                            std::pow(4.8 * std::tgamma(1.2), 5.0 / 6) * std::pow(outer_scale / r0, 5.0 / 3) *
                            std::pow(wavelength / (2 * pi), 2);
  const double to_correlation = std::pow(2, 1.0 / 6) / std::tgamma(5.0 / 6);
  for (std::size_t step = 1; step < steps; ++step) {
    const double x = std::min(2 * pi * static_cast<double>(step) / steps_per_unit / outer_scale, 50.0);
    table_[step] = saturation * (1 - to_correlation * std::pow(x, 5.0 / 6) * std::cyl_bessel_k(5.0 / 6, x));
  }
}

void VonKarman::add_structure(Xy from, const double* x, const double* y, double weight, std::span<double> sums) const {
  add_interpolated(table_.data(), static_cast<int>(table_.size()) - 2, steps_per_unit_, from, x, y, weight, sums.data(),
                   sums.size());
}

// Without piston, it is minus half the structure function, less the means of its rows and columns.
algebra::Dense kolmogorov_covariance(std::span<const Xy> points, double x_stretch) {
  const std::size_t count = points.size();
  algebra::Dense covariance(count, count);
  std::vector<double> means(count);
  for (std::size_t i = 0; i < count; ++i) {
    for (std::size_t j = 0; j < count; ++j) {
      const double x = x_stretch * (points[i].x - points[j].x);
      const double y = points[i].y - points[j].y;
      covariance(i, j) = j < i ? covariance(j, i) : -std::pow(x * x + y * y, 5.0 / 6);
      means[i] += covariance(i, j) / static_cast<double>(count);
    }
  }
  const double mean = std::reduce(means.begin(), means.end()) / static_cast<double>(count);
  for (std::size_t i = 0; i < count; ++i) {
    for (std::size_t j = 0; j < count; ++j) covariance(i, j) += mean - means[i] - means[j];
  }
  return covariance;
}

}  // namespace tau0::reconstruction
