// Fits the optical model to a measured interaction matrix.
#include <fmt/format.h>

#include "rtc/base/error.hpp"
#include "rtc/base/statistics.hpp"
#include "rtc/tools/reconstruction/tomography.hpp"

namespace tau0::reconstruction {
namespace {

constexpr double least_correlation = 0.9;  // About a third of a pitch of misregistration.
constexpr double good_correlation = 0.96;
constexpr double most_gain = 4;
constexpr double most_inconsistency = 1.35;

/// Sums over one sensor's response to one mirror.
struct Overlap {
  std::size_t sensor = 0;
  std::size_t mirror = 0;
  double measured = 0;  ///< Less the noise.
  double modelled = 0;
  double mixed = 0;

  [[nodiscard]] double gain() const { return mixed / modelled; }
  [[nodiscard]] double correlation() const {
    return measured > 0 && modelled > 0 ? std::clamp(mixed / std::sqrt(measured * modelled), -1.0, 1.0) : 0;
  }
  [[nodiscard]] bool disagrees() const { return std::abs(correlation()) < least_correlation; }
};

class ModelComparison {
 public:
  ModelComparison(const Interaction& measured, const InteractionStats& stats, const System& system,
                  const Optics& optics)
      : measured_(measured),
        stats_(stats),
        system_(system),
        optics_(optics),
        positions_(actuator_positions(optics)),
        expected_powers_(positions_.size()) {}

  void add(std::size_t sensor, const SensorModel& model) {
    const std::size_t first_slope = system_.first_slope(sensor);
    const std::span slopes(std::ranges::lower_bound(stats_.slopes, first_slope),
                           std::ranges::lower_bound(stats_.slopes, first_slope + model.slope_count()));
    if (slopes.empty()) return;
    std::vector<Overlap> sums(optics_.mirrors.size());
    ModelResponse response(model, sensor, optics_);
    for (const std::size_t slope : slopes) {
      const auto expected = response.of_slope(slope - first_slope);
      for (std::size_t actuator = 0; actuator < expected.size(); ++actuator)
        expected_powers_[actuator] += expected[actuator] * expected[actuator];
      for (const std::size_t actuator : stats_.live) {
        Overlap& sum = sums[positions_[actuator].mirror];
        const double value = measured_.at(slope, actuator);
        sum.measured += value * value - stats_.noise * stats_.noise;
        sum.modelled += expected[actuator] * expected[actuator];
        sum.mixed += value * expected[actuator];
      }
    }
    for (std::size_t mirror = 0; mirror < sums.size(); ++mirror) {
      sums[mirror].sensor = sensor;
      sums[mirror].mirror = mirror;
      if (is_driven(mirror)) overlaps_.push_back(sums[mirror]);
    }
  }

  ModelFit result(std::vector<std::string>& warnings) const {
    if (overlaps_.empty()) throw InputError("tomography needs a deformable mirror that is in use");
    const Overlap worst =
        std::ranges::min(overlaps_, {}, [](const Overlap& overlap) { return std::abs(overlap.correlation()); });
    if (worst.disagrees()) refuse(worst, correlation_of(worst), likely_causes(worst));
    if (std::abs(worst.correlation()) < good_correlation)
      warnings.push_back(fmt::format("{} {}; {}", response_of(worst), correlation_of(worst), likely_causes(worst)));

    ModelFit found = fit_gains();
    found.least_correlation = worst.correlation();
    for (const std::size_t actuator : stats_.dead) {
      if (!is_driven(positions_[actuator].mirror)) continue;
      // One that no sensor's beam reaches may still serve the science field.
      const double gain = found.mirror_gains[positions_[actuator].mirror] * median(found.sensor_gains);
      const double expected = expected_powers_[actuator] * gain * gain;
      const double noise_power = stats_.noise * stats_.noise * static_cast<double>(stats_.slopes.size());
      if (expected > std::max(2 * noise_power, 0.01 * std::pow(median(stats_.responses), 2)))
        found.dead.push_back(actuator);
    }
    return found;
  }

 private:
  /// Whether it is deformable, and not wholly left out.
  [[nodiscard]] bool is_driven(std::size_t mirror) const {
    const auto belongs = [&](std::size_t actuator) { return positions_[actuator].mirror == mirror; };
    return optics_.mirrors[mirror].kind == MirrorKind::deformable &&
           (std::ranges::any_of(stats_.live, belongs) || std::ranges::any_of(stats_.dead, belongs));
  }

  [[nodiscard]] std::string response_of(const Overlap& overlap) const {
    return fmt::format(R"(the response of sensor "{}" to mirror "{}")", system_.sensors[overlap.sensor].name,
                       system_.mirrors[overlap.mirror].name);
  }

  static std::string correlation_of(const Overlap& overlap) {
    if (overlap.measured <= 0) return "is no more than noise";
    return fmt::format("has a correlation of only {:.2f} with the model's", overlap.correlation());
  }

  [[nodiscard]] std::string likely_causes(const Overlap& worst) const {
    if (worst.measured <= 0) return "check that the mirror moves, and that the sensor has light";
    const auto is_fine_elsewhere = [&](std::size_t Overlap::*shared) {
      return std::ranges::any_of(overlaps_, [&](const Overlap& other) {
        return other.*shared == worst.*shared && std::abs(other.correlation()) > good_correlation;
      });
    };
    const std::string mirror = "the mirror's altitude_m, pitch_m, coupling, grid and alignment";
    if (is_fine_elsewhere(&Overlap::sensor)) {
      return is_fine_elsewhere(&Overlap::mirror) ? "check the star's direction_arcsec and altitude_m, and " + mirror
                                                 : "check " + mirror + ", and the stars' directions";
    }
    const std::string sensor = "the sensor's alignment, and the order of its slopes";
    return "check " + sensor + (is_fine_elsewhere(&Overlap::mirror) ? "" : ", and " + mirror);
  }

  [[noreturn]] void refuse(const Overlap& overlap, const std::string& note, const std::string& hint) const {
    throw InputError(fmt::format("the interaction matrix does not agree with {}: {} {}", optics_.path.string(),
                                 response_of(overlap), note),
                     hint);
  }

  [[nodiscard]] ModelFit fit_gains() const {
    ModelFit found{std::vector(system_.sensors.size(), 1.0), std::vector(system_.mirrors.size(), 1.0)};
    std::vector<std::vector<double>> ratios(system_.mirrors.size());
    for (const Overlap& overlap : overlaps_) {
      if (overlap.gain() < 0) {
        refuse(overlap, "has the opposite sign",
               "say --negate for a matrix of the other sign, or change the sign of the mirror's unit_m");
      }
      if (overlap.gain() > most_gain || overlap.gain() < 1 / most_gain) {
        refuse(overlap, fmt::format("is {:.3g} times the model's", overlap.gain()),
               "check the mirror's unit_m and the sensor's pixel_arcsec");
      }
      if (overlap.mirror == overlaps_[0].mirror) found.sensor_gains[overlap.sensor] = overlap.gain();
      ratios[overlap.mirror].push_back(overlap.gain() / found.sensor_gains[overlap.sensor]);
    }
    for (const Overlap& overlap : overlaps_) {
      found.mirror_gains[overlap.mirror] = median(ratios[overlap.mirror]);
      const double ratio = overlap.gain() / found.sensor_gains[overlap.sensor] / found.mirror_gains[overlap.mirror];
      if (ratio > most_inconsistency || ratio < 1 / most_inconsistency) {
        refuse(overlap, fmt::format("is {:.2f} times what the other responses imply", ratio),
               "check that the sensor was neither saturated nor dimmed during a part of the measurement");
      }
    }
    return found;
  }

  const Interaction& measured_;
  const InteractionStats& stats_;
  const System& system_;
  const Optics& optics_;
  std::vector<ActuatorPosition> positions_;
  std::vector<double> expected_powers_;
  std::vector<Overlap> overlaps_;  ///< By sensor, then by mirror.
};

}  // namespace

ModelFit fit_model(const Interaction& measured, const InteractionStats& stats, std::span<const SensorModel> sensors,
                   const System& system, const Optics& optics, std::vector<std::string>& warnings) {
  ModelComparison comparison(measured, stats, system, optics);
  for (std::size_t s = 0; s < sensors.size(); ++s) comparison.add(s, sensors[s]);
  return comparison.result(warnings);
}

}  // namespace tau0::reconstruction
