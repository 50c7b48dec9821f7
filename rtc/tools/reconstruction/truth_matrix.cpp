#include "rtc/tools/reconstruction/truth_matrix.hpp"

#include <fmt/format.h>

#include <cmath>
#include <numbers>

#include "rtc/base/error.hpp"
#include "rtc/tools/reconstruction/laser_low_orders.hpp"
#include "rtc/tools/reconstruction/optical_model.hpp"
#include "rtc/tools/reconstruction/weighted_fit.hpp"

namespace tau0::reconstruction {
namespace {

constexpr int most_truth_order = 8;

/// Slopes × all products of powers of x and y, up to an order.
algebra::Dense polynomial_slopes(const System& system, const Optics& optics, std::size_t sensor, int order) {
  const SensorModel model(system.sensors[sensor], optics.sensors[sensor], optics);
  const double radius_m = optics.telescope.diameter_m / 2;
  algebra::Dense paths(model.beam().points_m.size(), static_cast<std::size_t>(order * (order + 3) / 2));
  auto next = paths.values.begin();
  for (const auto& [x, y] : model.beam().points_m) {
    for (int n = 1; n <= order; ++n) {
      for (int k = 0; k <= n; ++k) *next++ = std::pow(x / radius_m, n - k) * std::pow(y / radius_m, k);
    }
  }
  return model.measure(paths);
}

}  // namespace

TruthMatrix truth_matrix(const Interaction& measured, const System& system, const Optics& optics, std::size_t truth,
                         std::span<const double> sensor_gains, std::span<const std::size_t> unused_slopes) {
  const Sensor& sensor = system.sensors[truth];
  std::vector<double> weights(sensor.slope_count(), 1);
  for (const std::size_t slope : unused_slopes) {
    if (slope >= system.first_slope(truth) && slope < system.first_slope(truth + 1))
      weights[slope - system.first_slope(truth)] = 0;
  }
  // Higher orders would take much noise, and what the sensor aliases.
  const auto across =
      static_cast<int>(std::sqrt(2 * std::reduce(weights.begin(), weights.end()) / std::numbers::pi) + 0.25);
  const int order = std::min({across, across / 2 + 2, most_truth_order});
  const auto fit = sensor.type == SensorType::shack_hartmann && order >= 2
                       ? weighted_fit(transpose(polynomial_slopes(system, optics, truth, order)), weights)
                       : std::nullopt;
  if (!fit) {
    throw InputError(
        fmt::format(R"(the truth sensor "{}" needs to be a Shack-Hartmann of 2×2 subapertures or more)", sensor.name),
        "only those have a model that sees more than tilt");
  }
  TruthMatrix result{std::vector<float>(system.slope_count() * weights.size()), order};
  for (std::size_t s = 0; s < system.sensors.size(); ++s) {
    if (!optics.sensors[s].star.altitude_m || system.sensors[s].is_truth) continue;
    const algebra::Dense block = product(polynomial_slopes(system, optics, s, order), *fit);
    std::ranges::transform(block.values, &result.values[system.first_slope(s) * weights.size()],
                           [&](double value) { return static_cast<float>(sensor_gains[s] * value); });
    FalseModes(measured, system, optics, s, true, !optics.sensors[s].sees_focus)
        .remove_from(result.values, weights.size());
  }
  return result;
}

}  // namespace tau0::reconstruction
