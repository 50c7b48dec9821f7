#include "rtc/model/packed/tables.hpp"

#include <algorithm>
#include <numeric>

#include "rtc/model/packed/law_tables.hpp"

namespace tau0 {
namespace {

/// Calls `action` with each subaperture of the band: its number in the sensor, and its place in the band.
template <class Action>
void for_each_window(const BandPlan& plan, const Band& band, Action action) {
  const SensorLayout& sensor = plan.sensors[band.sensor];
  for (std::size_t subaperture = 0; subaperture < sensor.subapertures; ++subaperture) {
    // Before the band's first column, the difference wraps round to a large number.
    const std::uint32_t place = plan.column_of_slope[sensor.first_slope + subaperture] - band.first_column;
    if (place < band.subapertures) action(subaperture, place);
  }
}

/// A template loses its mean, which moves no peak of a cyclic correlation but would cost the sums their last digits.
void pack_spots(const Sensor& sensor, const BandPlan& plan, const Band& band, std::span<const float> spots,
                std::span<float> tables) {
  const std::size_t pixels = sensor.window_pixels();
  for_each_window(plan, band, [&](std::size_t subaperture, std::uint32_t place) {
    const std::span<const float> spot = spots.subspan(subaperture * pixels % spots.size(), pixels);
    const double mean = sensor.centroider == Centroider::correlation
                            ? std::accumulate(spot.begin(), spot.end(), 0.0) / static_cast<double>(pixels)
                            : 0;
    float* packed = &tables[band.spots + spot_at(place, sensor.window)];
    for (std::size_t i = 0; i < pixels; ++i) packed[i * band_alignment] = static_cast<float>(spot[i] - mean);
  });
}

void pack_filters(const BandPlan& plan, const Band& band, const SensorFilters& filters, std::span<float> tables) {
  const std::uint32_t side = plan.sensors[band.sensor].window;
  const FilterLayout layout(band.subapertures, plan.sensors[band.sensor].pitch);
  for_each_window(plan, band, [&](std::size_t subaperture, std::uint32_t place) {
    const float* row = &filters.weights[subaperture * filter_planes * side * side];
    for (std::size_t plane = 0; plane < filter_planes; ++plane) {
      for (std::uint32_t y = 0; y < side; ++y, row += side)
        std::copy_n(row, side, &tables[band.spots + layout.at(place, 0, y) + plane * layout.plane]);
    }
  });
}

void pack_windows(const BandPlan& plan, const SensorLayout& sensor, const SensorCalibration& calibration,
                  std::span<float> tables) {
  SensorScalars scalars = calibration;
  scalars.has_window_thresholds = calibration.thresholds_windows();
  pack_struct(scalars, tables[sensor.scalars]);
  const auto at = [&](std::size_t slope) -> float& {
    return tables[plan.tables.floor + plan.column_of_slope[sensor.first_slope + slope]];
  };
  for (std::size_t i = 0; i < sensor.subapertures; ++i) {
    at(i) = std::max(calibration.min_flux, calibration.floors.empty() ? 0 : calibration.floors[i]);
    if (sensor.type == SensorType::shack_hartmann)
      at(sensor.subapertures + i) = calibration.window_thresholds.empty() ? 0 : calibration.window_thresholds[i];
  }
}

void pack_pixels(const Sensor& sensor, const SensorLayout& layout, const SensorCalibration& calibration,
                 std::span<float> tables) {
  std::ranges::copy(calibration.dark, &tables[layout.dark]);
  std::ranges::copy(calibration.flat, &tables[layout.flat]);
  for (std::size_t pixel = 0; pixel < calibration.bad_pixels.size(); ++pixel) {
    if (calibration.is_bad(pixel)) tables[layout.flat + pixel] = 0;
  }
  if (sensor.background_pixels.empty()) return;
  BackgroundPixels unlit;
  for (const std::uint32_t pixel : sensor.background_pixels) {
    if (!calibration.is_bad(pixel)) unlit.pixels.at(unlit.count++) = pixel;
  }
  pack_struct(unlit, tables[layout.background]);
}

void pack_filter(const SensorCalibration& calibration, float& place) {
  FilterCoefficients filter{.order = static_cast<std::uint32_t>(calibration.filter_order())};
  std::ranges::copy(calibration.numerator, filter.numerator.begin());
  std::ranges::copy(calibration.denominator, filter.denominator.begin());
  pack_struct(filter, place);
}

/// With each sensor's gain.
void pack_constants(const BandPlan& plan, const Parameters& parameters, const MatrixConstants& constants,
                    std::span<float> tables) {
  for (std::size_t a = 0; a < plan.padded_outputs; ++a) {
    double common_bias = 0;
    for (std::size_t s = 0, i = a; s < plan.sensors.size(); ++s, i += plan.padded_outputs) {
      const SensorLayout& sensor = plan.sensors[s];
      const double gain = parameters.sensors[s].gain;
      tables[sensor.row_scale + a] = static_cast<float>(gain * constants.row_scales[i]);
      if (sensor.bias != 0) tables[sensor.bias + a] = static_cast<float>(gain * constants.biases[i]);
      if (sensor.bias == 0) common_bias += gain * constants.biases[i];
    }
    tables[plan.tables.bias + a] = static_cast<float>(common_bias);
  }
}

}  // namespace

std::vector<float> references_by_column(const BandPlan& plan, const Parameters& parameters) {
  std::vector<float> references(plan.padded_columns);
  for (std::size_t s = 0; s < plan.sensors.size(); ++s) {
    const std::vector<float> own = parameters.sensors[s].moved_reference();
    for (std::size_t i = 0; i < own.size(); ++i)
      references[plan.column_of_slope[plan.sensors[s].first_slope + i]] = own[i];
  }
  return references;
}

void pack_tables(const System& system, const BandPlan& plan, const Parameters& parameters,
                 const MatrixConstants& constants, MatchedFilters& filters, std::span<float> tables) {
  pack_laws(system, plan, parameters, tables);
  std::ranges::copy(references_by_column(plan, parameters), &tables[plan.tables.reference]);
  pack_constants(plan, parameters, constants, tables);
  std::vector<std::shared_ptr<const SensorFilters>> matched(plan.sensors.size());
  for (std::size_t s = 0; s < plan.sensors.size(); ++s) {
    const SensorLayout& sensor = plan.sensors[s];
    pack_windows(plan, sensor, parameters.sensors[s], tables);
    pack_pixels(system.sensors[s], sensor, parameters.sensors[s], tables);
    if (sensor.filter != 0) pack_filter(parameters.sensors[s], tables[sensor.filter]);
    if (sensor.centroider == Centroider::matched_filter) matched[s] = filters.stage(system, parameters, s);
  }
  for (const Band& band : plan.bands) {
    const Sensor& sensor = system.sensors[band.sensor];
    if (sensor.centroider == Centroider::matched_filter) {
      pack_filters(plan, band, *matched[band.sensor], tables);
    } else if (uses_spot(sensor.centroider)) {
      pack_spots(sensor, plan, band, parameters.sensors[band.sensor].spot, tables);
    }
  }
}

}  // namespace tau0
