// Makes the raw frame in which a WFS would measure given slopes: it undoes the calibration, and adds read noise.
#pragma once

#include <cstddef>
#include <random>
#include <span>
#include <vector>

#include "rtc/model/parameters.hpp"
#include "sim/poll_hook.hpp"

namespace tau0::sim {

class FrameSynthesizer {
 public:
  /// Both must outlive it.
  FrameSynthesizer(const Sensor& sensor, const SensorCalibration& calibration);

  /// Valid until the next call.
  std::span<const std::byte> synthesize(std::span<const float> slopes, const PollHook& poll);
  /// Gives a copy of such a frame new read noise there.
  void renew_first_subaperture(std::span<const float> slopes, std::vector<std::byte>& frame);

 private:
  template <class Pixel>
  void expose(std::size_t first_pixel, std::span<const float> light, float factor);
  template <class Pixel>
  void synthesize_subaperture(std::size_t subaperture, std::span<const float> slopes);
  void shape_spot(float shift, std::vector<float>& profile) const;

  const Sensor& sensor_;
  const SensorCalibration& calibration_;
  float peak_;
  std::vector<float> response_;  ///< 1 / flat.
  std::vector<float> noise_;
  std::size_t noise_at_ = 0;
  std::minstd_rand random_;
  std::vector<float> along_x_;
  std::vector<float> along_y_;
  std::vector<std::byte> pixels_;
};

}  // namespace tau0::sim
