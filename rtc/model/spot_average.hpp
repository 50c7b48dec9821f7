// The mean image of each subaperture of a Shack-Hartmann sensor, calibrated as a frame is: by the dark, the background,
// the flat field and the thresholds. Off the loop.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "rtc/model/parameters.hpp"

namespace tau0 {

class SpotAverage {
 public:
  /// For the noise of the mean to be known.
  static constexpr std::uint32_t least_frames = 2;

  /// The sensor must outlive this. The sums take memory only from the first frame on.
  explicit SpotAverage(const Sensor& sensor) : sensor_(sensor) {}

  /// A whole image, of the sensor's pixel type.
  void add(const SensorCalibration& calibration, std::span<const std::byte> frame);
  void clear() noexcept;

  struct Renewed {
    std::vector<float> spot;  ///< One for each subaperture.
    std::size_t kept = 0;     ///< So many have the calibration's own, since their mean is dark, faint or noisy.
  };
  /// It has had the least frames.
  [[nodiscard]] Renewed renewed(const SensorCalibration& calibration) const;

 private:
  template <class Pixel>
  void add_pixels(const SensorCalibration& calibration, const std::byte* frame);
  /// Fills in a subaperture's mean, and returns whether it stands out of its noise.
  [[nodiscard]] bool mean_of(std::size_t subaperture, std::span<float> mean) const;

  const Sensor& sensor_;
  /// Of the even frames and of the odd ones. Their difference shows the noise.
  std::array<std::vector<double>, 2> sums_;
  std::uint64_t frames_ = 0;
};

}  // namespace tau0
