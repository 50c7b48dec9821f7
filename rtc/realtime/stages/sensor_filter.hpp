// A slow sensor's own IIR filter, which works on its slopes before the matrix, at that sensor's rate. Real-time, on the
// CPU or the GPU.
#pragma once

#include "rtc/realtime/stages/sensor_terms.hpp"

namespace tau0 {

/// For one frame of the loop.
class SensorFilter {
 public:
  TAU0_DEVICE SensorFilter(const Workspace& workspace, const float* tables, const SensorInputs& inputs,
                           std::size_t sensor) noexcept
      : coefficients_(struct_at<FilterCoefficients>(tables, workspace.sensors[sensor].filter)),
        past_(workspace.filter_past),
        stride_(workspace.slow_columns),
        is_renewed_(inputs.is_renewed(sensor)),
        has_past_(inputs.has_past) {}

  [[nodiscard]] TAU0_DEVICE float apply(std::uint32_t column, float slope) const noexcept {
    float sum = coefficients_.numerator[0] * slope;
    // Until a new frame has given a command, the newest of the past is the one before it.
    for (std::uint32_t k = 1, row = is_renewed_ ? 0 : 1; has_past_ && k <= coefficients_.order; ++k, ++row) {
      sum = fmaf(coefficients_.numerator[k], input(row, column), sum);
      sum = fmaf(-coefficients_.denominator[k], output(row, column), sum);
    }
    return sum;
  }

  /// Once the command has left. While its sensor is not used, a filter keeps nothing.
  TAU0_DEVICE void advance(std::uint32_t column, float slope, bool is_used) const noexcept {
    const float result = apply(column, slope);
    const bool keeps = is_used && has_past_;
    for (std::uint32_t row = history_depth; row > 0 && (is_renewed_ || !keeps); --row) {
      input(row, column) = keeps ? input(row - 1, column) : 0;
      output(row, column) = keeps ? output(row - 1, column) : 0;
    }
    input(0, column) = is_used ? slope : 0;
    output(0, column) = is_used ? result : 0;
  }

 private:
  [[nodiscard]] TAU0_DEVICE float& input(std::size_t row, std::uint32_t column) const noexcept {
    return past_[2 * row * stride_ + column];
  }
  [[nodiscard]] TAU0_DEVICE float& output(std::size_t row, std::uint32_t column) const noexcept {
    return past_[(2 * row + 1) * stride_ + column];
  }

  const FilterCoefficients& coefficients_;
  float* past_;
  std::uint32_t stride_;
  bool is_renewed_;
  bool has_past_;
};

/// From a band's slopes to the matrix's inputs, which may be the same memory. This is thread number `thread` of the
/// `threads` that share the work.
TAU0_DEVICE void filter_band(const Workspace& workspace, const float* tables, const SensorInputs& inputs,
                             const Band& band, const float* slopes, float* filtered, std::uint32_t thread,
                             std::uint32_t threads) noexcept {
  const SensorFilter filter(workspace, tables, inputs, band.sensor);
  for (std::uint32_t i = thread; i < band.columns; i += threads)
    filtered[i] = filter.apply(band.first_column + i, slopes[i]);
}

/// For a frame that was sent; likewise shared.
TAU0_DEVICE void advance_sensor_filters(const Workspace& workspace, const SensorSums& sums, std::uint32_t thread,
                                        std::uint32_t threads) noexcept {
  for (std::size_t s = 0; workspace.slow_columns > 0 && s < workspace.sensors.size(); ++s) {
    const SensorLayout& sensor = workspace.sensors[s];
    if (sensor.filter == 0) continue;
    const SensorFilter filter(workspace, sums.tables, sums.inputs, s);
    const bool is_used = sums.share(s) > 0;
    for (std::uint32_t i = thread; i < sensor.slopes; i += threads) {
      const std::uint32_t column = workspace.column_of_slope[sensor.first_slope + i];
      filter.advance(column, workspace.columns[column], is_used);
    }
  }
}

}  // namespace tau0
