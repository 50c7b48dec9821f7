#include <algorithm>

#include "kernels/reference/centroiders/brightest.hpp"
#include "kernels/reference/centroiders/correlation.hpp"
#include "kernels/reference/centroiders/matched_filter.hpp"
#include "kernels/reference/centroiders/weighted.hpp"
#include "kernels/reference/stages.hpp"

namespace tau0::reference {
namespace {

class Measurement {
 public:
  Measurement(const Sensor& sensor, const SensorCalibration& calibration, const std::byte* pixels,
              std::span<double> slopes, std::span<double> fluxes)
      : sensor_(sensor),
        calibration_(calibration),
        frame_(sensor, calibration, pixels),
        slopes_(slopes),
        fluxes_(fluxes) {}

  Verdict run() {
    bool lit = true;
    switch (sensor_.type) {
      case SensorType::shack_hartmann: lit = shack_hartmann(); break;
      case SensorType::pyramid: lit = normalise(pyramid()); break;
      case SensorType::pixels: lit = normalise(image()); break;
      case SensorType::slopes: upstream(); break;
    }
    double light = static_cast<double>(sensor_.subapertures.size()) - dark_windows_;
    if (is_normalised(sensor_.type)) {
      light = 0;
      for (const double flux : fluxes_) light += std::min<double>(flux, calibration_.light_cap);
    }
    Outcome outcome = lit && light > calibration_.least_light ? Outcome::sent : Outcome::held_dark;
    if (!frame_.is_finite() || !is_flux_finite_ || !std::ranges::all_of(slopes_, fits_f32))
      outcome = Outcome::held_non_finite;
    return {.outcome = outcome, .dark_windows = dark_windows_};
  }

 private:
  [[nodiscard]] bool is_lit(double flux) const { return flux > calibration_.min_flux; }

  void apply_threshold(std::size_t subaperture, std::span<double> window) const {
    const std::vector<float>& own = calibration_.window_thresholds;
    const double threshold =
        std::max<double>(calibration_.peak_share * std::ranges::max(window), own.empty() ? 0 : own[subaperture]);
    for (double& pixel : window) pixel = std::max(pixel - threshold, 0.0);
  }

  [[nodiscard]] std::vector<bool> masked_pixels(std::size_t subaperture) const {
    const Point corner = sensor_.subapertures[subaperture];
    std::vector<bool> is_masked;
    for (std::size_t i = 0; i < sensor_.window_pixels(); ++i) {
      const std::size_t pixel = (static_cast<std::size_t>(corner.y) + i / sensor_.window) * sensor_.width +
                                static_cast<std::size_t>(corner.x) + i % sensor_.window;
      is_masked.push_back(calibration_.is_bad(pixel) || calibration_.flat[pixel] == 0);
    }
    return is_masked;
  }

  /// It may change the window's pixels.
  [[nodiscard]] Centroid locate(std::size_t subaperture, std::span<double> window) const {
    const std::vector<float>& spots = calibration_.spot;
    const float* spot = spots.data() + (spots.size() > window.size() ? subaperture * window.size() : 0);
    switch (sensor_.centroider) {
      case Centroider::centre_of_gravity: break;
      case Centroider::weighted: return weighted(window, sensor_.window, spot);
      case Centroider::brightest: return brightest(window, sensor_.window, calibration_.brightest);
      case Centroider::correlation:
        return correlation(window, spot, static_cast<int>(sensor_.window), static_cast<int>(sensor_.max_shift));
      case Centroider::matched_filter:
        return MatchedFilter({spot, spot + window.size()}, masked_pixels(subaperture), static_cast<int>(sensor_.window),
                             calibration_.read_noise, calibration_.counts_per_electron)
            .locate(window);
    }
    return centre_of_gravity(window, sensor_.window);
  }

  [[nodiscard]] double reference(std::size_t slope) const {
    const auto of = [slope](const std::vector<float>& moves) { return moves.empty() ? 0 : moves[slope]; };
    return double{calibration_.reference[slope]} + of(calibration_.ncpa_slopes) + of(calibration_.truth_offset);
  }

  bool shack_hartmann() {
    const std::size_t count = sensor_.subapertures.size();
    const auto n = static_cast<std::int32_t>(sensor_.window);
    Values window(sensor_.window_pixels());
    for (std::size_t i = 0; i < count; ++i) {
      auto pixel = window.begin();
      for (std::int32_t y = 0; y < n; ++y) {
        for (std::int32_t x = 0; x < n; ++x) *pixel++ = frame_.at(sensor_.subapertures[i], {x, y});
      }
      apply_threshold(i, window);
      const Centroid found = locate(i, window);
      is_flux_finite_ = is_flux_finite_ && fits_f32(found.flux);
      fluxes_[i] = found.flux;
      const bool lit = is_lit(found.flux) && (calibration_.floors.empty() || found.flux > calibration_.floors[i]);
      slopes_[i] = lit ? found.x - reference(i) : -0.0;
      slopes_[count + i] = lit ? found.y - reference(count + i) : -0.0;
      dark_windows_ += lit ? 0 : 1;
    }
    return dark_windows_ < count;
  }

  double pyramid() {
    const std::size_t count = sensor_.subapertures.size();
    double flux = 0;
    for (std::size_t i = 0; i < count; ++i) {
      const double a = frame_.at(sensor_.subapertures[i], sensor_.pupils[0]);
      const double b = frame_.at(sensor_.subapertures[i], sensor_.pupils[1]);
      const double c = frame_.at(sensor_.subapertures[i], sensor_.pupils[2]);
      const double d = frame_.at(sensor_.subapertures[i], sensor_.pupils[3]);
      slopes_[i] = b + d - a - c;
      slopes_[count + i] = c + d - a - b;
      flux += fluxes_[i] = a + b + c + d;
    }
    return flux;
  }

  double image() {
    double flux = 0;
    for (std::size_t i = 0; i < slopes_.size(); ++i)
      flux += fluxes_[i] = slopes_[i] = frame_.at(sensor_.subapertures[i], {});
    return flux;
  }

  void upstream() {
    for (std::size_t i = 0; i < slopes_.size(); ++i) slopes_[i] = frame_.raw(i) - reference(i);
  }

  bool normalise(double flux) {
    is_flux_finite_ = fits_f32(flux);
    const double mean = flux / static_cast<double>(sensor_.subapertures.size());
    const bool lit = is_lit(mean);
    for (std::size_t i = 0; i < slopes_.size(); ++i) slopes_[i] = lit ? slopes_[i] / mean - reference(i) : 0;
    return lit;
  }

  const Sensor& sensor_;
  const SensorCalibration& calibration_;
  CalibratedFrame frame_;
  std::span<double> slopes_;
  std::span<double> fluxes_;
  bool is_flux_finite_ = true;
  std::uint32_t dark_windows_ = 0;
};

}  // namespace

Verdict measure(const Sensor& sensor, const SensorCalibration& calibration, const std::byte* pixels,
                std::span<double> slopes, std::span<double> fluxes) {
  return Measurement(sensor, calibration, pixels, slopes, fluxes).run();
}

}  // namespace tau0::reference
