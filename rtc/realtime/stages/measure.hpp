// The measure stage: slopes for each type of wavefront sensor, and whether a frame is usable. Real-time, on the CPU or
// the GPU.
#pragma once

#include "rtc/model/frame_record.hpp"
#include "rtc/realtime/stages/calibrate.hpp"
#include "rtc/realtime/stages/centroider.hpp"

namespace tau0 {

/// Turns the centroids of Shack-Hartmann subapertures into slopes.
template <Lanes L>
class CentroidSlopes {
 public:
  /// It loads the references, so an engine that makes it before it reads the pixels overlaps the two waits.
  TAU0_DEVICE CentroidSlopes(const BandWork& work, std::uint32_t first) noexcept
      : reference_x_(L::load(work.reference + first)),
        reference_y_(L::load(work.reference + work.subapertures + first)),
        floor_(L::load(work.floors + first)),
        work_(work),
        first_(first) {}

  TAU0_DEVICE void store(const Centroid<L>& centroid, std::uint32_t count) const noexcept {
    const auto lit = centroid.flux > floor_;
    // A dark window's slopes are −0, which adds nothing and marks it in the telemetry.
    const Floats x = -L::keep(lit, -(centroid.x - reference_x_));
    const Floats y = -L::keep(lit, -(centroid.y - reference_y_));
    const Floats weight = L::taint(L::taint(L::taint(L::keep(lit, L::splat(1)), centroid.flux), x), y);
    L::store_first(work_.slopes + first_, x, count);
    L::store_first(work_.slopes + work_.subapertures + first_, y, count);
    L::store_first(work_.weights + first_, weight, count);
    L::store_first(work_.fluxes + first_, centroid.flux, count);
  }

 private:
  using Floats = typename L::Floats;

  Floats reference_x_;
  Floats reference_y_;
  Floats floor_;
  const BandWork& work_;
  std::uint32_t first_;
};

/// For the sensors without windows. `calibrated(shift)` gives the pixel that lies so far behind each subaperture's own.
template <Lanes L, class Pixel, class Calibrated>
TAU0_DEVICE void measure_pixels(const BandWork& work, std::uint32_t first, std::uint32_t count,
                                Calibrated calibrated) noexcept {
  using Floats = typename L::Floats;
  const auto store = [&](Floats slope, Floats weight) {
    L::store_first(work.slopes + first, slope, count);
    L::store_first(work.weights + first, weight, count);
    L::store_first(work.fluxes + first, weight, count);
  };
  switch (work.sensor->type) {
    case SensorType::shack_hartmann: return;
    case SensorType::pyramid: {
      const Floats a = calibrated(work.sensor->pupil_shift[0]);
      const Floats b = calibrated(work.sensor->pupil_shift[1]);
      const Floats c = calibrated(work.sensor->pupil_shift[2]);
      const Floats d = calibrated(work.sensor->pupil_shift[3]);
      L::store_first(work.slopes + work.subapertures + first, (c - a) + (d - b), count);
      return store((b - a) + (d - c), (a + b) + (c + d));
    }
    case SensorType::pixels: {
      const Floats pixel = calibrated(0);
      return store(pixel, pixel);
    }
    case SensorType::slopes: {
      const Pixel* given = reinterpret_cast<const Pixel*>(work.pixels) + work.subaperture_pixel[first];
      const Floats slope = L::load_pixels(given) - L::load(work.reference + first);
      return store(slope, L::taint(L::splat(1), slope));
    }
  }
}

/// What a sensor's columns are multiplied by, given the sum of its weights; 0 if the sensor is dark.
TAU0_DEVICE float flux_factor(const SensorLayout& sensor, float weight, const float* tables) noexcept {
  if (!is_normalised(sensor.type)) return weight > 0 ? 1.0F : 0.0F;
  const float mean = weight / static_cast<float>(sensor.subapertures);
  return mean > struct_at<SensorScalars>(tables, sensor.scalars).min_flux ? 1 / mean : 0;
}

/// Whether a whole frame is usable, given the sums of each sensor's weights. In the mode `reconstruct` a dark sensor is
/// only named, and R·s is then of no use: a closed loop holds the frame, and any other does not look at it.
TAU0_DEVICE Verdict check_sensors(std::span<const SensorLayout> sensors, const WeightSums* weights,
                                  const float* tables) noexcept {
  const auto& header = struct_at<TableHeader>(tables);
  Verdict verdict;
  for (std::size_t s = 0; s < sensors.size(); ++s) {
    const float factor = flux_factor(sensors[s], weights[s].plain, tables);
    if (!is_finite(weights[s].plain) || !is_finite(factor))
      return {Outcome::held_non_finite, static_cast<std::uint8_t>(s)};
    if (sensors[s].type == SensorType::shack_hartmann) {
      verdict.dark_windows += sensors[s].subapertures - static_cast<std::uint32_t>(weights[s].plain);
    }
    const bool is_dark =
        factor == 0 || weights[s].capped <= struct_at<SensorScalars>(tables, sensors[s].scalars).least_light;
    if (is_dark && header.filter != FilterKind::frozen && verdict.sensor == no_sensor) {
      if (header.mode != LoopMode::reconstruct) verdict.outcome = Outcome::held_dark;
      verdict.sensor = static_cast<std::uint8_t>(s);
    }
  }
  return verdict;
}

/// A finished frame's slopes in the user's order, normalised and less their references; and behind them the fluxes, as
/// the command ring has them. This is thread number `thread` of the `threads` that share the work.
TAU0_DEVICE void export_slopes(const Workspace& workspace, const float* tables, const WeightSums* weights,
                               float* slopes, std::uint32_t thread, std::uint32_t threads) noexcept {
  float* fluxes = slopes + workspace.sensors.back().first_slope + workspace.sensors.back().slopes;
  for (std::size_t s = 0; s < workspace.sensors.size(); ++s) {
    const SensorLayout& sensor = workspace.sensors[s];
    const float factor = flux_factor(sensor, weights[s].plain, tables);
    const bool needs_factor = is_normalised(sensor.type);
    const std::uint32_t end = sensor.first_slope + sensor.slopes;
    for (std::uint32_t i = sensor.first_slope + thread; i < end; i += threads) {
      const std::uint32_t column = workspace.column_of_slope[i];
      float slope = workspace.columns[column];
      if (needs_factor) slope = factor == 0 ? 0 : slope * factor - tables[workspace.layout.reference + column];
      slopes[i] = slope;
      if (i - sensor.first_slope < sensor.subapertures) fluxes[i] = workspace.fluxes[column];
    }
  }
}

}  // namespace tau0
