// The statistics of atmospheric turbulence that reconstructors and analyses share. The simulator has its own.
#pragma once

#include <algorithm>
#include <cmath>

#include "rtc/base/algebra/dense.hpp"
#include "rtc/formats/config/optics.hpp"

namespace tau0::reconstruction {

/// The von Kármán structure function of the optical path, interpolated in a table. All lengths have one unit.
class VonKarman {
 public:
  /// `r0` is for `wavelength`. The table has `steps` entries, `steps_per_unit` to a unit of distance.
  VonKarman(double outer_scale, double r0, double wavelength, double steps_per_unit, std::size_t steps);

  /// The mean square difference of the path at two points that are so far apart.
  [[nodiscard]] double structure(double x, double y) const {
    const double steps = std::sqrt(x * x + y * y) * steps_per_unit_;
    const std::ptrdiff_t whole = std::min(static_cast<std::ptrdiff_t>(steps), std::ssize(table_) - 2);
    const double* below = table_.data() + whole;
    return below[0] + (steps - static_cast<double>(whole)) * (below[1] - below[0]);
  }
  /// Adds weight·structure(from − point) to each of the sums, for the points at `x` and `y`.
  void add_structure(Xy from, const double* x, const double* y, double weight, std::span<double> sums) const;

 private:
  double steps_per_unit_;
  std::vector<double> table_;
};

/// The covariance of Kolmogorov turbulence at these points, without piston and in an arbitrary unit. On a round mirror
/// its eigenvectors come in pairs of equal variance. An `x_stretch` just above 1 settles which two they are, and so
/// puts tip along x and tilt along y on any machine.
algebra::Dense kolmogorov_covariance(std::span<const Xy> points, double x_stretch);

}  // namespace tau0::reconstruction
