#include "rtc/tools/calibration/flux_limit.hpp"

#include <fmt/format.h>

#include <cmath>
#include <numeric>

#include "rtc/base/ranges.hpp"
#include "rtc/tools/calibration/vectors.hpp"

namespace tau0::calibration {
namespace {

constexpr double mean_margin = 1.6;  // For a bias that drifts.
/// Two darks give limits within this factor of each other, so a higher one was chosen, or is for another flat or gain.
constexpr double chosen_margin = 2;

/// Rounded up to three digits.
std::string limit_text(double limit) {
  if (limit <= 0) return "0";
  const double unit = std::pow(10, std::floor(std::log10(limit)) - 2);
  return fmt::format("{:g}", std::ceil(limit / unit) * unit);
}

/// For each frame of the dark, the flux of each window.
std::vector<std::vector<double>> fluxes_of_noise(const FluxMeter& meter, const Dark& dark, bool skips_hot_pixels) {
  // These frames are part of their own dark, which takes noise from them and adds it to later ones.
  const auto frames = static_cast<float>(dark.frames);
  const float excess = std::sqrt((frames + 1) / (frames - 1));
  std::vector<std::vector<double>> fluxes;
  std::vector<float> noise(dark.image.size());
  for (std::size_t first = 0; first < dark.sample.size(); first += noise.size()) {
    for (std::size_t p = 0; p < noise.size(); ++p) noise[p] = excess * (dark.sample[first + p] - dark.image[p]);
    for (std::size_t p = 0; p < dark.bad_pixels.size(); ++p) {
      if (dark.bad_pixels[p] != 0) noise[p] = 0;
    }
    if (skips_hot_pixels) {
      for (const std::size_t pixel : dark.noisy_hot_pixels) noise[pixel] = 0;
    }
    fluxes.push_back(meter.fluxes(noise));
  }
  return fluxes;
}

/// A flux that the noise in no window reaches. Above a high threshold the flux is mostly 0, and its standard deviation
/// says little of the rare pixel that passes: `pixel_noise` stands for that one.
double limit_above(const std::vector<std::vector<double>>& fluxes, double pixel_noise) {
  double limit = 0;
  double overall_mean = 0;
  for (std::size_t window = 0; window < fluxes[0].size(); ++window) {
    std::vector<double> series = mapped(fluxes, [&](const auto& frame) { return frame[window]; });
    series.erase(std::ranges::max_element(series));  // It may be a cosmic ray.
    const auto count = static_cast<double>(series.size());
    const double mean = std::accumulate(series.begin(), series.end(), 0.0) / count;
    double variance = 0;
    for (const double flux : series) variance += (flux - mean) * (flux - mean) / (count - 1);
    limit = std::max({limit, mean + 6 * std::sqrt(variance) + 4 * pixel_noise, mean_margin * mean});
    overall_mean += mean / static_cast<double>(fluxes[0].size());
  }
  // Noise with a long tail, as an EMCCD's, shows in the frames' brightest windows.
  const double peak = lower_quantile(mapped(fluxes, [](const auto& frame) { return std::ranges::max(frame); }), 0.9);
  return std::max(limit, overall_mean + 2 * (peak - overall_mean));
}

}  // namespace

FluxMeter::FluxMeter(const RemoteLoop& loop, std::size_t sensor, double threshold)
    : pixels_(pixels_in_use(loop.system().sensors[sensor])),
      flat_(loop.array(sensor_key(sensor, "flat"))),
      weights_{1},
      threshold_(threshold) {
  const Sensor& described = loop.system().sensors[sensor];
  const std::vector<float> bad = loop.optional_array(sensor_key(sensor, "bad_pixels"));
  std::ranges::copy_if(described.background_pixels, std::back_inserter(unlit_),
                       [&](std::uint32_t pixel) { return bad.empty() || bad[pixel] == 0; });
  for (std::size_t pixel = 0; pixel < bad.size(); ++pixel) flat_[pixel] *= bad[pixel] != 0 ? 0.0F : 1.0F;
  if (is_normalised(described.type)) {
    weights_ = {1 / static_cast<float>(described.subapertures.size())};
    return;
  }
  windows_ = described.subapertures.size();
  peak_share_ = loop.number(sensor_key(sensor, "peak_share")).value_or(0);
  window_thresholds_ = loop.optional_array(sensor_key(sensor, "window_thresholds"));
  switch (described.centroider) {
    case Centroider::centre_of_gravity:
    case Centroider::correlation:
    case Centroider::matched_filter: break;
    case Centroider::weighted: weights_ = loop.array(sensor_key(sensor, "spot")); break;
    case Centroider::brightest:
      brightest_ = static_cast<std::size_t>(loop.number(sensor_key(sensor, "brightest")).value_or(0));
      break;
  }
}

std::vector<double> FluxMeter::fluxes(std::span<const float> light) const {
  std::vector<double> fluxes;
  std::vector<double> window(pixels_.size() / windows_);
  double background = 0;
  for (const std::uint32_t pixel : unlit_) background += light[pixel] / static_cast<double>(unlit_.size());
  for (std::size_t first = 0; first < pixels_.size(); first += window.size()) {
    for (std::size_t i = 0; i < window.size(); ++i)
      window[i] = (light[pixels_[first + i]] - background) * flat_[pixels_[first + i]] - threshold_;
    const double own = window_thresholds_.empty() ? 0 : window_thresholds_[fluxes.size()];
    const double level = std::max(peak_share_ * std::ranges::max(window), own);
    for (std::size_t i = 0; i < window.size(); ++i)
      window[i] = std::max(window[i] - level, 0.0) * weights_[(first + i) % weights_.size()];
    fluxes.push_back(flux_of(window));
  }
  return fluxes;
}

double FluxMeter::largest_weight() const {
  return std::ranges::max(weights_);
}

double FluxMeter::flux_of(std::vector<double> window) const {
  double floor = 0;
  if (brightest_ > 0 && brightest_ < window.size()) {
    std::ranges::nth_element(window, window.begin() + static_cast<std::ptrdiff_t>(brightest_), std::greater());
    floor = window[brightest_];
    window.resize(brightest_);
  }
  return std::accumulate(window.begin(), window.end(), -floor * static_cast<double>(window.size()));
}

std::optional<Setting> choose_flux_limit(const RemoteLoop& loop, const Dark& dark, double threshold,
                                         double former_threshold) {
  // One limit serves all windows, and that of a hot pixel's window would shut out a faint star.
  const bool has_windows = !is_normalised(loop.system().sensors[dark.sensor].type);
  const auto limit_for = [&](double level) {
    const FluxMeter meter(loop, dark.sensor, level);
    return limit_above(fluxes_of_noise(meter, dark, has_windows), dark.noise * meter.largest_weight());
  };
  const double needed = limit_for(threshold);
  Setting wanted{sensor_key(dark.sensor, "min_flux"), limit_text(needed)};
  const double given = loop.number(wanted.key).value_or(0);
  if (given > chosen_margin * needed && given > chosen_margin * limit_for(former_threshold)) {
    loop.listener().warn(
        fmt::format("{0} stays {1:g}, though {2} is enough for this dark's noise. A star that is fainter counts as "
                    "dark; if that is not "
                    "meant, set {0}={2}",
                    wanted.key, given, wanted.text));
    return std::nullopt;
  }
  loop.listener().result("", fmt::format("with a threshold of {:g}, noise stays below {}={}{}", threshold, wanted.key,
                                         wanted.text, given == 0 ? "" : fmt::format(" (it was {:g})", given)));
  return wanted;
}

}  // namespace tau0::calibration
