#include "sim/optics/pupil.hpp"

#include <algorithm>
#include <cmath>

namespace tau0::sim {

Pupil::Pupil(const TelescopeOptics& telescope, std::size_t side) {
  const double radius_m = telescope.diameter_m / 2;
  const double spacing_m = telescope.diameter_m / static_cast<double>(side);
  for (std::size_t i = 0; i < side; ++i) positions_m_.push_back((static_cast<double>(i) + 0.5) * spacing_m - radius_m);
  for (const double y : positions_m_) {
    for (const double x : positions_m_) {
      const auto share_within = [&](double edge_m) {
        return edge_m > 0 ? std::clamp((edge_m - std::hypot(x, y)) / spacing_m + 0.5, 0.0, 1.0) : 0;
      };
      amplitude_.push_back(static_cast<float>(share_within(radius_m) - share_within(telescope.obstruction * radius_m)));
    }
  }
}

void Pupil::add_tilt(Xy radians, std::span<float> path_nm) const {
  auto next = path_nm.begin();
  for (const double y : positions_m_) {
    for (const double x : positions_m_) *next++ += static_cast<float>(1e9 * (radians.x * x + radians.y * y));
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
