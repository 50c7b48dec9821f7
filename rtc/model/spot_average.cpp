#include "rtc/model/spot_average.hpp"

#include <cmath>
#include <cstring>
#include <numeric>

#include "rtc/base/statistics.hpp"

namespace tau0 {
namespace {

/// The rms of a mean's noise, over that of the mean about its own level. Noise in a spot lowers a matched filter's
/// gain.
constexpr double most_spot_noise = 0.2;
/// Of the upper quartile of the fluxes. Below it, the errors of a dark can pass for a spot.
constexpr double least_spot_flux_share = 0.1;

/// Only the mean is cut off. Frames that were would leave a pedestal of noise, which pulls a faint spot's centre of
/// gravity toward that of its window.
void cut_at_thresholds(const SensorCalibration& calibration, std::size_t subaperture, std::span<float> mean) {
  const float common = std::max(calibration.threshold, 0.0F);
  const float own = calibration.window_thresholds.empty() ? 0 : calibration.window_thresholds[subaperture];
  const float level = common + std::max(own, calibration.peak_share * (std::ranges::max(mean) - common));
  for (float& pixel : mean) pixel = std::max(pixel - level, 0.0F);
}

}  // namespace

template <class Pixel>
void SpotAverage::add_pixels(const SensorCalibration& calibration, const std::byte* frame) {
  const auto less_dark = [&](std::size_t index) {
    Pixel raw{};
    std::memcpy(&raw, frame + index * sizeof raw, sizeof raw);
    return static_cast<float>(raw) - calibration.dark[index];
  };
  double unlit_sum = 0;
  double unlit_count = 0;
  for (const std::uint32_t index : sensor_.background_pixels) {
    if (calibration.is_bad(index)) continue;
    unlit_sum += less_dark(index);
    ++unlit_count;
  }
  const auto background = static_cast<float>(unlit_sum / std::max(unlit_count, 1.0));

  double* sum = sums_.at(frames_ % 2).data();
  for (const Point& corner : sensor_.subapertures) {
    std::size_t first = static_cast<std::size_t>(corner.y) * sensor_.width + static_cast<std::size_t>(corner.x);
    for (std::size_t y = 0; y < sensor_.window; ++y, first += sensor_.width) {
      for (std::size_t index = first; index < first + sensor_.window; ++index, ++sum)
        *sum += calibration.is_bad(index) ? 0 : (less_dark(index) - background) * calibration.flat[index];
    }
  }
}

void SpotAverage::add(const SensorCalibration& calibration, std::span<const std::byte> frame) {
  sums_.at(frames_ % 2).resize(sensor_.subapertures.size() * sensor_.window_pixels());
  with_pixel_type(sensor_.pixel_type, [&]<class Pixel>(Pixel) { add_pixels<Pixel>(calibration, frame.data()); });
  ++frames_;
}

void SpotAverage::clear() noexcept {
  for (std::vector<double>& sums : sums_) sums.clear();
  frames_ = 0;
}

bool SpotAverage::mean_of(std::size_t subaperture, std::span<float> mean) const {
  const double* even = &sums_[0][subaperture * mean.size()];
  const double* odd = &sums_[1][subaperture * mean.size()];
  const auto frames = static_cast<double>(frames_);
  const double odd_frames = std::floor(frames / 2);
  double noise = 0;
  for (std::size_t i = 0; i < mean.size(); ++i) {
    mean[i] = static_cast<float>((even[i] + odd[i]) / frames);
    const double half_difference = (even[i] / (frames - odd_frames) - odd[i] / odd_frames) / 2;
    noise += half_difference * half_difference;
  }
  const double level = std::accumulate(mean.begin(), mean.end(), 0.0) / static_cast<double>(mean.size());
  double contrast = 0;
  for (const float pixel : mean) contrast += (pixel - level) * (pixel - level);
  return noise < most_spot_noise * most_spot_noise * contrast;  // Not so if a pixel was not finite.
}

SpotAverage::Renewed SpotAverage::renewed(const SensorCalibration& calibration) const {
  const std::size_t pixels = sensor_.window_pixels();
  std::vector<double> fluxes(sensor_.subapertures.size());
  Renewed result{std::vector<float>(fluxes.size() * pixels)};
  const auto spot_of = [&](std::size_t subaperture) {
    return std::span(result.spot).subspan(subaperture * pixels, pixels);
  };
  for (std::size_t i = 0; i < fluxes.size(); ++i) {
    if (!mean_of(i, spot_of(i))) continue;
    cut_at_thresholds(calibration, i, spot_of(i));
    fluxes[i] = std::accumulate(spot_of(i).begin(), spot_of(i).end(), 0.0);
  }
  const double least = least_spot_flux_share * quantile(fluxes, 0.75);
  for (std::size_t i = 0; i < fluxes.size(); ++i) {
    if (fluxes[i] > least) continue;
    std::copy_n(&calibration.spot[i * pixels % calibration.spot.size()], pixels, spot_of(i).begin());
    ++result.kept;
  }
  return result;
}

}  // namespace tau0
