#include "sim/optics/pupil.hpp"

#include <algorithm>
#include <cmath>

namespace tau0::sim {
namespace {

/// Noll's polynomial j, with an rms of 1 on the unit disc.
double zernike(int j, double radius, double angle) {
  int n = 0;
  while ((n + 1) * (n + 2) / 2 < j) ++n;
  const int place = j - n * (n + 1) / 2;  // In its radial order, from 1.
  const int m = place - (place + n) % 2;
  const auto factorial = [](int k) { return std::tgamma(k + 1); };
  double radial = 0;
  for (int s = 0; 2 * s <= n - m; ++s) {
    radial += (s % 2 == 0 ? 1 : -1) * factorial(n - s) * std::pow(radius, n - 2 * s) /
              (factorial(s) * factorial((n + m) / 2 - s) * factorial((n - m) / 2 - s));
  }
  if (m == 0) return std::sqrt(n + 1) * radial;
  return std::sqrt(2 * (n + 1)) * radial * (j % 2 == 0 ? std::cos(m * angle) : std::sin(m * angle));
}

}  // namespace

Pupil::Pupil(const TelescopeOptics& telescope, std::size_t side) : radius_m_(telescope.diameter_m / 2) {
  const double spacing_m = telescope.diameter_m / static_cast<double>(side);
  for (std::size_t i = 0; i < side; ++i) positions_m_.push_back((static_cast<double>(i) + 0.5) * spacing_m - radius_m_);
  for (const double y : positions_m_) {
    for (const double x : positions_m_) {
      const auto share_within = [&](double edge_m) {
        return edge_m > 0 ? std::clamp((edge_m - std::hypot(x, y)) / spacing_m + 0.5, 0.0, 1.0) : 0;
      };
      amplitude_.push_back(
          static_cast<float>(share_within(radius_m_) - share_within(telescope.obstruction * radius_m_)));
    }
  }
}

void Pupil::add_tilt(Xy radians, std::span<float> path_nm) const {
  auto next = path_nm.begin();
  for (const double y : positions_m_) {
    for (const double x : positions_m_) *next++ += static_cast<float>(1e9 * (radians.x * x + radians.y * y));
  }
}

void Pupil::add_sphere(double curvature, Xy centre_m, std::span<float> path_nm) const {
  auto next = path_nm.begin();
  for (const double y : positions_m_) {
    for (const double x : positions_m_)
      *next++ += static_cast<float>(1e9 * curvature / 2 * (std::pow(x - centre_m.x, 2) + std::pow(y - centre_m.y, 2)));
  }
}

void Pupil::add_zernikes(std::span<const double> rms_nm, std::span<float> path_nm) const {
  auto next = path_nm.begin();
  for (const double y : positions_m_) {
    for (const double x : positions_m_) {
      const double radius = std::min(1.0, std::hypot(x, y) / radius_m_);
      double sum_nm = 0;
      for (std::size_t k = 0; k < rms_nm.size(); ++k) {
        if (rms_nm[k] != 0) sum_nm += rms_nm[k] * zernike(static_cast<int>(k) + 2, radius, std::atan2(y, x));
      }
      *next++ += static_cast<float>(sum_nm);
    }
  }
}

Xy Pupil::tilt_of(std::span<const float> path_nm) const {
  Xy moment;
  double inertia = 0;
  std::size_t i = 0;
  for (const double y : positions_m_) {
    for (const double x : positions_m_) {
      const double weight = amplitude_[i];
      const double path_m = 1e-9 * path_nm[i++];
      moment.x += weight * x * path_m;
      moment.y += weight * y * path_m;
      inertia += weight * x * x;
    }
  }
  return {moment.x / inertia, moment.y / inertia};
}

}  // namespace tau0::sim
