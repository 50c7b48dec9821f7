// What follows from a whole frame's light: which sensors count and by how much, whether the frame is usable, and its
// slopes as the user sees them. Real-time, on the CPU or the GPU.
#pragma once

#include "rtc/model/frame_record.hpp"
#include "rtc/model/sensor_inputs.hpp"
#include "rtc/realtime/stages/workspace.hpp"

namespace tau0 {

/// The sums of each sensor's weights, with all that is needed to judge them.
struct SensorSums {
  std::span<const SensorLayout> sensors;
  const WeightSums* weights;
  const float* tables;
  const SensorInputs& inputs;

  /// What normalises a sensor's columns; 0 if it has no light.
  [[nodiscard]] TAU0_DEVICE float flux_factor(std::size_t s) const noexcept {
    if (!is_normalised(sensors[s].type)) return weights[s].plain > 0 ? 1.0F : 0.0F;
    const float mean = weights[s].plain / static_cast<float>(sensors[s].subapertures);
    return mean > scalars(s).min_flux ? 1 / mean : 0;
  }

  /// Whether the loop goes on without this sensor's frame.
  [[nodiscard]] TAU0_DEVICE bool is_lost(std::size_t s) const noexcept {
    return sensors[s].is_optional && (inputs.is_absent(s) || outcome(s) != Outcome::sent);
  }

  /// Of its gain. The gain itself is packed with the matrix.
  [[nodiscard]] TAU0_DEVICE float share(std::size_t s) const noexcept {
    if (!sensors[s].is_optional) return 1;
    return is_lost(s) ? 0 : static_cast<float>(SensorInputs::full_cut - inputs.cuts[s]) / SensorInputs::full_cut;
  }

  /// What its part of R·s is multiplied by.
  [[nodiscard]] TAU0_DEVICE float factor(std::size_t s) const noexcept {
    const float own = share(s);
    return own == 0 ? 0 : own * flux_factor(s);
  }

  /// Whether the frame is usable. In the mode `reconstruct` a dark sensor is only named, and R·s is then of no use: a
  /// closed loop holds the frame, and any other does not look at it.
  [[nodiscard]] TAU0_DEVICE Verdict check() const noexcept {
    const auto& header = struct_at<TableHeader>(tables);
    Verdict verdict;
    std::uint8_t first_lost = no_sensor;
    bool has_full_rate = false;
    for (std::size_t s = 0; s < sensors.size(); ++s) {
      const auto index = static_cast<std::uint8_t>(s);
      if (is_lost(s)) {
        if (!sensors[s].is_slow && first_lost == no_sensor) first_lost = index;
        continue;
      }
      has_full_rate = has_full_rate || !sensors[s].is_slow;
      const Outcome own = outcome(s);
      if (own == Outcome::held_non_finite) return {own, index};
      if (sensors[s].type == SensorType::shack_hartmann)
        verdict.dark_windows += sensors[s].subapertures - static_cast<std::uint32_t>(weights[s].plain);
      if (own == Outcome::held_dark && verdict.sensor == no_sensor) verdict.sensor = index;
    }
    if (!has_full_rate && verdict.sensor == no_sensor) verdict.sensor = first_lost;
    if (header.filter == FilterKind::frozen) verdict.sensor = no_sensor;
    if (verdict.sensor != no_sensor && header.mode != LoopMode::reconstruct) verdict.outcome = Outcome::held_dark;
    return verdict;
  }

 private:
  [[nodiscard]] TAU0_DEVICE const SensorScalars& scalars(std::size_t s) const noexcept {
    return struct_at<SensorScalars>(tables, sensors[s].scalars);
  }

  [[nodiscard]] TAU0_DEVICE Outcome outcome(std::size_t s) const noexcept {
    const float own = flux_factor(s);
    if (!is_finite(weights[s].plain) || !is_finite(own)) return Outcome::held_non_finite;
    return own == 0 || weights[s].capped <= scalars(s).least_light ? Outcome::held_dark : Outcome::sent;
  }
};

constexpr float normalised(float column, float flux_factor, float reference) noexcept {
  return flux_factor == 0 ? 0 : column * flux_factor - reference;
}

/// A finished frame's slopes in the user's order, normalised and less their references; and behind them the fluxes, as
/// the command ring has them. A lost sensor's slopes are all −0. This is thread number `thread` of the `threads` that
/// share the work.
TAU0_DEVICE void export_slopes(const Workspace& workspace, const SensorSums& sums, float* slopes, std::uint32_t thread,
                               std::uint32_t threads) noexcept {
  float* fluxes = slopes + workspace.sensors.back().first_slope + workspace.sensors.back().slopes;
  for (std::size_t s = 0; s < workspace.sensors.size(); ++s) {
    const SensorLayout& sensor = workspace.sensors[s];
    const std::uint32_t end = sensor.first_slope + sensor.slopes;
    const bool is_lost = sums.is_lost(s);
    const bool has_fluxes = !is_lost || (!sums.inputs.is_absent(s) && is_finite(sums.weights[s].plain));
    const float factor = sums.flux_factor(s);
    const bool needs_factor = is_normalised(sensor.type);
    for (std::uint32_t i = sensor.first_slope + thread; i < end; i += threads) {
      const std::uint32_t column = workspace.column_of_slope[i];
      float slope = workspace.columns[column];
      if (needs_factor) slope = normalised(slope, factor, sums.tables[workspace.layout.reference + column]);
      slopes[i] = is_lost ? -0.0F : slope;
      if (i - sensor.first_slope < sensor.subapertures) fluxes[i] = has_fluxes ? workspace.fluxes[column] : 0;
    }
  }
}

}  // namespace tau0
