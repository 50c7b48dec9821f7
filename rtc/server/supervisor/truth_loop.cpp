#include "rtc/server/supervisor/truth_loop.hpp"

#include <fmt/format.h>

#include <cmath>
#include <numeric>

#include "rtc/model/derived/product.hpp"
#include "rtc/model/limits.hpp"

namespace tau0 {
namespace {

/// Of a bound: the alarm stands until the offset is below this, or noise would raise it again and again.
constexpr double truth_release_share = 0.9;

/// The most that the matrix moves an actuator by for these slopes, as a share of half its range.
double stroke_share_of(const System& system, const Parameters& set, std::span<const float> slopes) {
  std::vector<float> outputs = *multiply_out(*set.matrix, slopes);
  for (std::size_t k = 0; k < set.modal.optical_gain.size(); ++k) outputs[k] /= set.modal.optical_gain[k];
  const ActuatorLimits limits(system, set);
  double most = 0;
  for (std::size_t a = 0; a < limits.low.size(); ++a) {
    const double move = system.modes == 0 ? outputs[a]
                                          : std::inner_product(outputs.begin(), outputs.end(),
                                                               &(*set.modal.basis)[a * system.modes], 0.0);
    most = std::max(most, 2 * std::abs(move) / (double{limits.high[a]} - limits.low[a]));
  }
  return most;
}

class TruthLoop final : public SlowLoop {
 public:
  TruthLoop(const System& system, std::size_t sensor)
      : system_(system), sensor_(sensor), sums_(system.sensors[sensor].slope_count()) {}

  [[nodiscard]] std::string_view kind() const noexcept override { return "truth"; }

  [[nodiscard]] std::uint32_t frames_needed(const Parameters& set) const noexcept override {
    const TruthLaw& law = set.sensors[sensor_].truth;
    return law.matrix && law.gain > 0 ? law.frames : 0;
  }

  [[nodiscard]] bool carries_over(const Parameters& before, const Parameters& after) const override {
    constexpr auto offset = &SensorCalibration::truth_offset;
    return before.sensors[sensor_].reference == after.sensors[sensor_].reference &&
           std::ranges::equal(before.sensors, after.sensors, {}, offset, offset);
  }

  // A slow sensor's slopes repeat in so many loop frames.
  bool add(const Parameters& /*set*/, std::span<const float> slopes, bool /*is_newest*/) override {
    if (offered_++ % system_.sensors[sensor_].rate_divisor != 0) return false;
    std::ranges::transform(sums_, slopes, sums_.begin(), std::plus());
    ++frames_;
    return true;
  }

  void clear() override {
    std::ranges::fill(sums_, 0);
    offered_ = frames_ = 0;
  }

  // The whole offset is scaled to its bounds, since one that was clipped slope by slope would be no mirror's shape.
  [[nodiscard]] SlowUpdate work_out(const Parameters& set) const override {
    const TruthLaw& law = set.sensors[sensor_].truth;
    std::vector<double> wanted = integrated(set);
    double largest = 0;
    for (const double value : wanted) largest = std::max(largest, std::abs(value));
    const double slope_use = largest / law.max_slope;
    for (double& value : wanted) value /= std::max(slope_use, 1.0);
    std::vector<float> offset(wanted.begin(), wanted.end());
    const double stroke_use = stroke_share_of(system_, set, offset) / law.max_share;
    for (float& value : offset) value = static_cast<float>(value / std::max(stroke_use, 1.0));

    SlowUpdate update{arrays_of(set, offset), {}};
    if (const double use = std::max(slope_use, stroke_use); use < truth_release_share) {
      update.alarm = "";
    } else if (use > 1) {
      update.alarm = fmt::format(
          "the offset from truth sensor \"{}\" is held at sensors[{}].truth.{}. Check that sensor's reference, and "
          "the sign of its matrix",
          system_.sensors[sensor_].name, sensor_, stroke_use > 1 ? "max_share" : "max_slope");
    }
    return update;
  }

 private:
  /// For all slopes. A truth sensor's own reference never moves, since it is what the others are measured against.
  [[nodiscard]] std::vector<double> integrated(const Parameters& set) const {
    const TruthLaw& law = set.sensors[sensor_].truth;
    std::vector<double> offset(system_.slope_count());
    for (std::size_t s = 0; s < system_.sensors.size(); ++s) {
      if (system_.sensors[s].is_truth) continue;
      const auto own = std::span(offset).subspan(system_.first_slope(s), system_.sensors[s].slope_count());
      std::ranges::copy(set.sensors[s].truth_offset, own.begin());
      const float* row = &(*law.matrix)[system_.first_slope(s) * sums_.size()];
      for (double& value : own) {
        value -= law.gain * std::inner_product(sums_.begin(), sums_.end(), row, 0.0) / static_cast<double>(frames_);
        row += sums_.size();
      }
    }
    return offset;
  }

  /// A sensor whose rows of the matrix are zero gets none.
  [[nodiscard]] std::vector<SlowUpdate::Array> arrays_of(const Parameters& set, std::span<const float> offset) const {
    std::vector<SlowUpdate::Array> arrays;
    for (std::size_t s = 0; s < system_.sensors.size(); ++s) {
      const auto own = offset.subspan(system_.first_slope(s), system_.sensors[s].slope_count());
      const bool stays_empty = set.sensors[s].truth_offset.empty() && std::ranges::count(own, 0.0F) == std::ssize(own);
      if (!system_.sensors[s].is_truth && !stays_empty)
        arrays.push_back({s, &SensorCalibration::truth_offset, {own.begin(), own.end()}});
    }
    return arrays;
  }

  const System& system_;
  std::size_t sensor_;
  std::vector<double> sums_;
  std::uint64_t offered_ = 0;
  std::uint64_t frames_ = 0;
};

}  // namespace

std::unique_ptr<SlowLoop> make_truth_loop(const System& system, std::size_t sensor) {
  return std::make_unique<TruthLoop>(system, sensor);
}

double truth_offset_rms(const Parameters& set) {
  double squares = 0;
  std::size_t count = 0;
  for (const SensorCalibration& sensor : set.sensors) {
    for (const double value : sensor.truth_offset) squares += value * value;
    count += sensor.truth_offset.size();
  }
  return count == 0 ? 0 : std::sqrt(squares / static_cast<double>(count));
}

}  // namespace tau0
