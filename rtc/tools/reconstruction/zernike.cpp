#include "rtc/tools/reconstruction/zernike.hpp"

#include <algorithm>
#include <cmath>
#include <complex>

#include "rtc/tools/reconstruction/gram_schmidt.hpp"

namespace tau0::reconstruction {
namespace {

/// The most that the orthonormal mode may be smaller than the polynomials that it is a difference of.
constexpr double most_cancellation = 100;

/// Within the unit circle.
std::vector<std::complex<double>> centred(std::span<const Xy> points) {
  std::vector<std::complex<double>> places;
  for (const auto& [x, y] : points) places.emplace_back(x, y);
  const std::complex<double> centre = std::reduce(places.begin(), places.end()) / static_cast<double>(places.size());
  double radius = 0;
  for (std::complex<double>& place : places) radius = std::max(radius, std::abs(place -= centre));
  for (std::complex<double>& place : places) place /= radius;
  return places;
}

/// The first so many, from piston on. The radial parts follow R(n, m) = r·(R(n−1, |m−1|) + R(n−1, m+1)) − R(n−2, m),
/// which unlike their power series keeps its digits at high orders.
std::vector<double> polynomials_at(std::complex<double> place, std::size_t count) {
  std::vector<double> values{1};
  std::vector<double> before;
  std::vector<double> last{1};
  for (std::size_t n = 1; values.size() < count; ++n) {
    before.resize(n + 2);
    last.resize(n + 2);
    for (std::size_t m = n % 2; m <= n; m += 2) {
      before[m] = std::abs(place) * (last[m == 0 ? 1 : m - 1] + last[m + 1]) - before[m];
      const double angle = static_cast<double>(m) * std::arg(place);
      for (int part = 0; part < (m == 0 ? 1 : 2); ++part) {
        const bool is_cosine = m == 0 || values.size() % 2 == 1;  // Those with an even Noll number.
        values.push_back(before[m] * (is_cosine ? std::cos(angle) : std::sin(angle)));
      }
    }
    std::swap(before, last);
  }
  values.resize(count);
  return values;
}

}  // namespace

std::size_t radial_order(std::size_t mode) {
  std::size_t order = 1;
  while ((order + 1) * (order + 2) / 2 < mode + 2) ++order;
  return order;
}

algebra::Dense zernike(std::span<const Xy> points) {
  const std::vector<std::complex<double>> places = centred(points);
  // A grid resolves the rim up to an order of a few times the root of its width.
  const std::size_t count = std::min(places.size(), static_cast<std::size_t>(20 * std::sqrt(places.size())));
  algebra::Dense values(places.size(), count);
  for (std::size_t i = 0; i < places.size(); ++i)
    std::ranges::copy(polynomials_at(places[i], count), values.row(i).begin());
  const algebra::Dense gram = algebra::gram(values);
  Orthonormalised found = gram_schmidt(gram, [&](std::span<const double> weights) {
    double squares = 0;
    for (std::size_t j = 0; j < weights.size(); ++j) squares += weights[j] * weights[j] * gram(j, j);
    return squares <= most_cancellation * most_cancellation && gram(weights.size() - 1, weights.size() - 1) > 1e-12;
  });
  keep_leading_run(found);
  algebra::Dense modes = algebra::product(found.weights, algebra::transposed(values));
  modes.values.erase(modes.values.begin(), modes.values.begin() + std::ssize(places));
  --modes.rows;
  return modes;
}

}  // namespace tau0::reconstruction
