// The flux that a controller compares with `min_flux`, and the limit that keeps noise below it.
#pragma once

#include "rtc/tools/calibration/sensor_measurements.hpp"

namespace tau0::calibration {

/// Measures flux as the controller does, with its flat and centroider.
class FluxMeter {
 public:
  FluxMeter(const RemoteLoop& loop, std::size_t sensor, double threshold);

  /// Of each window in a frame less its dark. A normalised sensor has one mean in their place.
  [[nodiscard]] std::vector<double> fluxes(std::span<const float> light) const;
  /// The most that one count after the flat adds to a flux.
  [[nodiscard]] double largest_weight() const;

 private:
  [[nodiscard]] double flux_of(std::vector<double> window) const;

  std::vector<std::size_t> pixels_;
  std::size_t windows_ = 1;
  std::vector<float> flat_;
  std::vector<float> weights_;  ///< Repeated along `pixels_`.
  double threshold_;
  std::vector<std::uint32_t> unlit_;
  double peak_share_ = 0;
  std::vector<float> window_thresholds_;
  std::size_t brightest_ = 0;  ///< 0 if all pixels count.
};

/// The `min_flux` for this dark and threshold. Nothing if the one in force is far above what noise needs, with this
/// threshold and with the former one: that stays. Reports either.
std::optional<Setting> choose_flux_limit(const RemoteLoop& loop, const Dark& dark, double threshold,
                                         double former_threshold);

}  // namespace tau0::calibration
