#include "rtc/tools/geometry/pixel_series.hpp"

#include <bit>

#include "rtc/base/ranges.hpp"

namespace tau0::geometry {
namespace {

constexpr std::size_t least_frames_to_trim = 4;
constexpr std::size_t least_frames_to_flicker = 8;
constexpr std::size_t least_frames_to_count = 11;  // Noise rises through so many in one pixel of 40 million.
constexpr std::ptrdiff_t most_counters = 16;       // More are a drift of the light or of the bias.
constexpr std::ptrdiff_t most_lit_flickers = 8;    // More may be spots of one pixel, in an unsteady light.
constexpr float most_counts_per_electron = 4;      // Bounds the shot noise of a hot pixel.

}  // namespace

bool is_full_scale_code(double value) {
  if (value < 255 || value > UINT32_MAX || value != std::floor(value)) return false;
  const auto code = static_cast<std::uint32_t>(value);
  return code == (1ULL << std::countr_one(code)) - 1 || code == 0xFFF0 || code == 0xFFFC || code == 0xFFC0;
}

PixelSeries::PixelSeries(int width, int height)
    : width_(width), height_(height), pixels_(static_cast<std::size_t>(width) * static_cast<std::size_t>(height)) {}

void PixelSeries::add(std::span<const float> frame) {
  ++frames_;
  for (std::size_t p = 0; p < pixels_.size(); ++p) {
    Pixel& pixel = pixels_[p];
    const float value = frame[p];
    const double change = value - pixel.mean;
    pixel.mean += change / static_cast<double>(frames_);
    pixel.squares += change * (value - pixel.mean);
    pixel.highest = std::max(pixel.highest, value);
    if (frames_ > 1) {
      pixel.squared_steps += (value - pixel.last) * (value - pixel.last);
      if (value > pixel.last) ++pixel.rises;
      if (value == pixel.last) ++repeats_;
    }
    pixel.last = value;
  }
}

Image PixelSeries::image_of(auto value_of) const {
  Image image(width_, height_);
  std::ranges::transform(pixels_, image.values.begin(),
                         [&](const Pixel& pixel) { return static_cast<float>(value_of(pixel)); });
  return image;
}

Image PixelSeries::mean() const {
  return image_of([](const Pixel& pixel) { return pixel.mean; });
}

double PixelSeries::trimmed_mean(const Pixel& pixel) const {
  if (frames_ < least_frames_to_trim) return pixel.mean;
  return pixel.mean - (pixel.highest - pixel.mean) / static_cast<double>(frames_ - 1);
}

Image PixelSeries::trimmed_deviations() const {
  if (frames_ < least_frames_to_trim) return {width_, height_};
  return image_of([&](const Pixel& pixel) {
    const double squares = pixel.squares - (pixel.highest - pixel.mean) * (pixel.highest - trimmed_mean(pixel));
    return std::sqrt(std::max(squares, 0.0) / static_cast<double>(frames_ - 2));
  });
}

Image PixelSeries::mean_without_cosmic_rays() const {
  Image image = mean();
  const Image deviations = trimmed_deviations();
  const float noise = temporal_noise();
  for (std::size_t p = 0; p < pixels_.size(); ++p) {
    const auto rest = static_cast<float>(trimmed_mean(pixels_[p]));
    if (pixels_[p].highest - rest > 10 * std::max(deviations.values[p], noise)) image.values[p] = rest;
  }
  return image;
}

float PixelSeries::temporal_noise() const {
  if (frames_ < 2) return 0;
  return std::sqrt(median(mapped(pixels_, &Pixel::squared_steps)) / static_cast<float>(2 * (frames_ - 1)));
}

float PixelSeries::flicker_limit(const Image& deviations, const Image& means) const {
  const Image levels = median_filtered(means);
  const float middle = median(levels.values);
  std::vector<float> of_dim;
  std::vector<float> excursions;
  for (std::size_t p = 0; p < pixels_.size(); ++p) {
    if (levels.values[p] > middle) continue;
    of_dim.push_back(deviations.values[p]);
    excursions.push_back(pixels_[p].highest - means.values[p]);
  }
  // An EMCCD's pixels differ widely by chance.
  const float limit = std::max({5 * median(of_dim), 3 * quantile(of_dim, 0.98), quantile(excursions, 0.995) / 2});
  return limit > 0 ? limit : 1;  // Noise below one count may not show at all.
}

std::vector<PixelFault> PixelSeries::counting_pixels() const {
  const std::size_t least_rises = frames_ - 1 - (frames_ - 1) / 15;  // A counter may wrap.
  std::vector<PixelFault> faults = mapped(pixels_, [&](const Pixel& pixel) {
    return frames_ >= least_frames_to_count && pixel.rises >= least_rises ? PixelFault::counts : PixelFault::none;
  });
  if (std::ranges::count(faults, PixelFault::counts) > most_counters) std::ranges::fill(faults, PixelFault::none);
  return faults;
}

std::vector<PixelFault> PixelSeries::faults_in_the_dark() const {
  const Image means = mean();
  const Image deviations = trimmed_deviations();
  const float level = median(means.values);
  const float far = 10 * std::max(temporal_noise(), noise_of(means));
  const float highest = std::ranges::max(pixels_, {}, &Pixel::highest).highest;
  const float lowest = std::ranges::min(means.values);
  const float flickering = frames_ < least_frames_to_flicker ? HUGE_VALF : flicker_limit(deviations, means);
  // No value is likelier than the root of the chance that two in a row are equal.
  const auto steps = static_cast<double>(frames_ - 1);
  const auto count = static_cast<double>(pixels_.size());
  const bool is_noisy =
      steps > 0 && count * std::pow(static_cast<double>(repeats_) / (count * steps), steps / 2) < 1e-3;
  const Image around = median_filtered(means);

  std::vector<PixelFault> faults = counting_pixels();
  for (std::size_t p = 0; p < pixels_.size(); ++p) {
    const Pixel& pixel = pixels_[p];
    const float excess = means.values[p] - level;
    const float deviation = deviations.values[p];
    // A pixel at the camera's black level still answers to light, unless it is far below its neighbours.
    const bool is_black = means.values[p] == lowest && around.values[p] - lowest <= far;
    if (faults[p] != PixelFault::none) continue;
    if (pixel.highest == highest && is_full_scale_code(highest) && excess > far &&
        highest - pixel.mean <= 3 * deviation) {
      faults[p] = PixelFault::saturates;
    } else if (is_noisy && pixel.squares == 0 && !is_black) {
      faults[p] = PixelFault::sticks;
    } else if (deviation > flickering && deviation * deviation > most_counts_per_electron * excess) {
      faults[p] = PixelFault::flickers;
    }
  }
  return faults;
}

std::vector<PixelFault> PixelSeries::faults_in_the_light() const {
  std::vector<PixelFault> faults = counting_pixels();
  if (frames_ < least_frames_to_flicker) return faults;
  const Image means = mean();
  const Image deviations = trimmed_deviations();
  const float floor = quantile(means.values, 0.1);
  const float flickering = flicker_limit(deviations, means);
  std::size_t p = 0;
  deviations.each_pixel([&](int x, int y) {
    // Light hardly varies by half its mean, unless it moves to another pixel and back. Below that, a pixel counts as
    // hot.
    const float deviation = deviations.at(x, y);
    if (deviation > std::max(flickering, 0.45F * (means.at(x, y) - floor)) &&
        deviation > 4 * sorted_neighbours(deviations, x, y).back())
      faults[p] = PixelFault::flickers;
    ++p;
  });
  if (std::ranges::count(faults, PixelFault::flickers) > most_lit_flickers)
    std::ranges::replace(faults, PixelFault::flickers, PixelFault::none);
  return faults;
}

}  // namespace tau0::geometry
