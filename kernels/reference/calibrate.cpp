#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/reference/stages.hpp"

namespace tau0::reference {

bool fits_f32(double value) noexcept {
  return std::abs(value) <= std::numeric_limits<float>::max();
}

double CalibratedFrame::raw(std::size_t index) const {
  double value = 0;
  with_pixel_type(sensor_.pixel_type,
                  [&]<class Pixel>(Pixel) { value = reinterpret_cast<const Pixel*>(pixels_)[index]; });
  return value;
}

double CalibratedFrame::at(Point position, Point step) {
  const auto index =
      static_cast<std::size_t>(position.y + step.y) * sensor_.width + static_cast<std::size_t>(position.x + step.x);
  const double value = (raw(index) - calibration_.dark[index]) * calibration_.flat[index] - calibration_.threshold;
  is_finite_ = is_finite_ && fits_f32(value);
  return std::max(value, 0.0);
}

}  // namespace tau0::reference
