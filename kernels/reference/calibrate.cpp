#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/reference/stages.hpp"

namespace tau0::reference {

bool fits_f32(double value) noexcept {
  return std::abs(value) <= std::numeric_limits<float>::max();
}

CalibratedFrame::CalibratedFrame(const Sensor& sensor, const SensorCalibration& calibration, const std::byte* pixels)
    : sensor_(sensor), calibration_(calibration), pixels_(pixels) {
  double count = 0;
  for (const std::uint32_t pixel : sensor.background_pixels) {
    if (calibration.is_bad(pixel)) continue;
    background_ += raw(pixel) - calibration.dark[pixel];
    ++count;
  }
  if (count > 0) background_ /= count;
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
  const double flat = calibration_.is_bad(index) ? 0 : calibration_.flat[index];
  const double value = (raw(index) - calibration_.dark[index] - background_) * flat - calibration_.threshold;
  is_finite_ = is_finite_ && fits_f32(value);
  return std::max(value, 0.0);
}

}  // namespace tau0::reference
