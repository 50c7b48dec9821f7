// What each pixel does over a series of frames, and the pixels that this shows to be faulty.
#pragma once

#include <cstdint>
#include <span>

#include "rtc/tools/geometry/image.hpp"

namespace tau0::geometry {

/// Whether it is the last code of a converter of 8 bits or more, at either end of its word.
bool is_full_scale_code(double value);

/// What no dark can remove.
enum class PixelFault : std::uint8_t { none, counts, saturates, sticks, flickers };

class PixelSeries {
 public:
  PixelSeries(int width, int height);

  void add(std::span<const float> frame);

  [[nodiscard]] std::size_t frames() const noexcept { return frames_; }
  [[nodiscard]] Image mean() const;
  /// Without a pixel's highest value, where that is far beyond its others.
  [[nodiscard]] Image mean_without_cosmic_rays() const;
  /// Each pixel's standard deviation without its highest value, which may be a cosmic ray's; 0 for too few frames.
  [[nodiscard]] Image trimmed_deviations() const;
  /// A typical pixel's noise from one frame to the next; 0 for a single frame.
  [[nodiscard]] float temporal_noise() const;

  /// One for each pixel. A steady hot pixel has no fault, and neither has its shot noise.
  [[nodiscard]] std::vector<PixelFault> faults_in_the_dark() const;
  /// Only those that no spot can imitate, however small or restless it is.
  [[nodiscard]] std::vector<PixelFault> faults_in_the_light() const;

 private:
  struct Pixel {
    double mean = 0;
    double squares = 0;  ///< Of its differences from the mean.
    float squared_steps = 0;
    float last = 0;
    float highest = -HUGE_VALF;
    std::uint32_t rises = 0;
  };

  [[nodiscard]] Image image_of(auto value_of) const;
  [[nodiscard]] double trimmed_mean(const Pixel& pixel) const;
  /// The deviation from which a pixel flickers, by the dimmer half of the frame.
  [[nodiscard]] float flicker_limit(const Image& deviations, const Image& means) const;
  [[nodiscard]] std::vector<PixelFault> counting_pixels() const;

  int width_;
  int height_;
  std::vector<Pixel> pixels_;
  std::size_t frames_ = 0;
  std::uint64_t repeats_ = 0;  ///< How often any pixel kept its value from one frame to the next.
};

}  // namespace tau0::geometry
