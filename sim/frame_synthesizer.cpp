#include "sim/frame_synthesizer.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace tau0::sim {
namespace {

constexpr std::size_t noise_period = 1 << 12;  // Small enough to stay in the cache.
constexpr float noise_share = 1e-3F;           // Of the peak.
constexpr std::size_t subapertures_per_poll = 32;

float peak_for(const Sensor& sensor) {
  if (sensor.pixel_type == PixelType::u8) return 150;
  return group_of(sensor.packing()).pixel_bits == 10 ? 600 : 3000;
}

}  // namespace

FrameSynthesizer::FrameSynthesizer(const Sensor& sensor, const SensorCalibration& calibration)
    : sensor_(sensor),
      calibration_(calibration),
      peak_(peak_for(sensor)),
      noise_(noise_period + sensor.width),
      along_x_(sensor.window),
      along_y_(sensor.window),
      pixels_(sensor.frame_bytes()) {
  for (const float flat : calibration.flat) response_.push_back(flat > 1e-6F ? 1 / flat : 0);
  std::normal_distribution<float> read_noise(0, sensor.type == SensorType::slopes ? noise_share : noise_share * peak_);
  for (float& value : noise_) value = read_noise(random_);
  const std::vector<float> darkness(sensor.width);
  with_pixel_type(sensor.pixel_type, [&]<class Pixel>(Pixel) {
    for (std::size_t y = 0; y < sensor.height; ++y) expose<Pixel>(y * sensor.width, darkness, 0);
  });
}

template <class Pixel>
void FrameSynthesizer::expose(std::size_t first_pixel, std::span<const float> light, float factor) {
  using Limits = std::numeric_limits<Pixel>;
  Pixel* pixels = reinterpret_cast<Pixel*>(pixels_.data()) + first_pixel;
  const float* response = &response_[first_pixel];
  const float* dark = &calibration_.dark[first_pixel];
  const float* noise = &noise_[noise_at_];
  for (std::size_t i = 0; i < light.size(); ++i) {
    const float raw = factor * light[i] * response[i] + dark[i] + noise[i] + (Limits::is_integer ? 0.5F : 0.0F);
    // In this order a NaN, from a wild command, ends up as the lowest value.
    pixels[i] = static_cast<Pixel>(std::min<float>(Limits::max(), std::max<float>(Limits::lowest(), raw)));
  }
  noise_at_ = (noise_at_ + light.size()) % noise_period;
}

/// A Gaussian, by its recurrence: two exponentials for a window's side, not one for each pixel.
void FrameSynthesizer::shape_spot(float shift, std::vector<float>& profile) const {
  const auto side = static_cast<float>(sensor_.window);
  const float curvature = 49 / (side * side);  // 1 / σ², for σ a seventh of the window.
  const float start = -(side - 1) / 2 - std::clamp(shift, -side / 2, side / 2);
  const float change = std::exp(-curvature);
  float value = std::exp(-curvature * start * start / 2);
  float ratio = std::exp(-curvature * (start + 0.5F));
  for (float& sample : profile) {
    sample = value;
    value *= ratio;
    ratio *= change;
  }
}

template <class Pixel>
void FrameSynthesizer::synthesize_subaperture(std::size_t subaperture, std::span<const float> slopes) {
  const auto pixel = [&](Point step) {
    const Point& at = sensor_.subapertures[subaperture];
    return static_cast<std::size_t>(at.y + step.y) * sensor_.width + static_cast<std::size_t>(at.x + step.x);
  };
  const auto expose_one = [&](Point step, float light) { expose<Pixel>(pixel(step), {&light, 1}, 1); };
  const std::size_t second = has_two_axes(sensor_.type) ? sensor_.subapertures.size() + subaperture : subaperture;
  const float x = slopes[subaperture] + calibration_.reference[subaperture];
  const float y = slopes[second] + calibration_.reference[second];
  switch (sensor_.type) {
    case SensorType::shack_hartmann:
      shape_spot(x, along_x_);
      shape_spot(y, along_y_);
      for (std::size_t row = 0; row < along_y_.size(); ++row) {
        expose<Pixel>(pixel({}) + row * sensor_.width, along_x_, peak_ * along_y_[row]);
      }
      break;
    case SensorType::pyramid:
      expose_one(sensor_.pupils[0], peak_ / 2 * (1 - x - y));
      expose_one(sensor_.pupils[1], peak_ / 2 * (1 + x - y));
      expose_one(sensor_.pupils[2], peak_ / 2 * (1 - x + y));
      expose_one(sensor_.pupils[3], peak_ / 2 * (1 + x + y));
      break;
    case SensorType::pixels: expose_one({}, peak_ / 2 * (calibration_.reference[subaperture] == 0 ? 1 + x : x)); break;
    case SensorType::slopes: expose_one({}, x); break;
  }
}

std::span<const std::byte> FrameSynthesizer::synthesize(std::span<const float> slopes, const PollHook& poll) {
  noise_at_ = random_() % noise_period;
  with_pixel_type(sensor_.pixel_type, [&]<class Pixel>(Pixel) {
    for (std::size_t subaperture = 0; subaperture < sensor_.subapertures.size(); ++subaperture) {
      if (subaperture % subapertures_per_poll == 0) poll();
      synthesize_subaperture<Pixel>(subaperture, slopes);
    }
  });
  return pixels_;
}

void FrameSynthesizer::renew_first_subaperture(std::span<const float> slopes, std::vector<std::byte>& frame) {
  noise_at_ = random_() % noise_period;
  pixels_.swap(frame);
  with_pixel_type(sensor_.pixel_type, [&]<class Pixel>(Pixel) { synthesize_subaperture<Pixel>(0, slopes); });
  pixels_.swap(frame);
}

}  // namespace tau0::sim
