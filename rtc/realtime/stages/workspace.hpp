// What the stages read and write, as views of an engine's own memory. Real-time, on the CPU or the GPU.
#pragma once

#include <span>

#include "rtc/model/packed/layout.hpp"
#include "rtc/realtime/loop/loop_parameters.hpp"
#include "rtc/realtime/stages/lanes.hpp"

namespace tau0 {

/// One band of one frame, ready to be measured.
///
/// Beside its slopes, each subaperture gives a weight: its flux for a normalised sensor, else 1 if it is lit and 0 if
/// it is dark; and NaN if any value that it used was not finite. So `SensorSums` needs only their sums.
struct BandWork {
  const SensorLayout* sensor;
  const std::byte* pixels;
  const float* dark;
  const float* flat;
  SensorScalars scalars;
  float background;
  std::uint32_t subapertures;
  const std::uint32_t* subaperture_pixel;
  const float* reference;  ///< Laid out like `slopes`. Normalised sensors leave it for later.
  const float* floors;     ///< Likewise: the windows' least fluxes, and then their thresholds.
  float* fluxes;           ///< Likewise.
  float* slopes;           ///< x at [subaperture], y at [subapertures + subaperture].
  float* weights;
  const float* spots;
};

/// Of one sensor's weights: as they are, and each cut off at its `light_cap`, so that a hot pixel is no star.
struct WeightSums {
  float plain = 0;
  float capped = 0;

  constexpr void add(const WeightSums& more) noexcept {
    plain += more.plain;
    capped += more.capped;
  }
};

/// The rows of what is worked out between frames, each with a value for every actuator.
enum class HistoryRow : std::uint32_t {  // NOLINT(*-enum-initial-value,cert-int09-c)
  states = 0,                            ///< The newest first.
  inputs = history_depth,                ///< Likewise: what went into the filter.
  newest_input = 2 * history_depth,      ///< That of the frame in hand.
  delayed_state,                         ///< The state that the coming frame sees.
  polc_term,                             ///< What is added to the coming frame's R·s.
  past_terms,                            ///< The filter's terms that the coming frame has no part in.
  raw_polc_term,                         ///< These two still have their piston.
  raw_past_terms,
  low,  ///< The bounds of the coming command.
  high,
  correction,   ///< In a modal or blended loop: what the frame in hand gave the filter.
  cut,          ///< In a modal loop: what the limits added to its output.
  seen,         ///< For the predictor: what the coming frame's R·s has of the mirrors' states.
  replacement,  ///< What the predictor wants if that R·s is 0; or what a plug-in wants.
  count,        ///< The predictor's signals and their pasts follow.
};

constexpr std::size_t offset_of(HistoryRow row, const TableLayout& layout) noexcept {
  return static_cast<std::size_t>(row) * layout.stride;
}

constexpr std::size_t history_floats(const TableLayout& layout) noexcept {
  return offset_of(HistoryRow::count, layout) + (1 + predictor_depth) * (layout.stride + max_predictor_states);
}

/// Of a slow sensor's filter: the inputs and the outputs of its frame in use, and of those before.
constexpr std::size_t sensor_filter_rows = std::size_t{2} * (history_depth + 1);

/// The control law of one frame.
struct LawWork {
  TableHeader header;
  FrameParameters frame;
  TableLayout layout;
  const float* tables;
  float* history;
  const float* state;  ///< With the last command behind it.
  float* next_state;   ///< Likewise. The engine keeps it only if the command is sent.

  [[nodiscard]] constexpr float* row(HistoryRow which) const noexcept { return history + offset_of(which, layout); }
  [[nodiscard]] constexpr const float* lows() const noexcept {
    return header.has_bounds ? row(HistoryRow::low) : tables + layout.low;
  }
  [[nodiscard]] constexpr const float* highs() const noexcept {
    return header.has_bounds ? row(HistoryRow::high) : tables + layout.high;
  }
  [[nodiscard]] constexpr const float* steps() const noexcept {
    return tables + (frame.guard.has(GuardAction::walks) ? layout.walk_step : layout.step);
  }
};

/// An engine's arrays.
struct Workspace {
  std::span<const SensorLayout> sensors;
  const std::uint32_t* subaperture_pixel = nullptr;
  const std::uint32_t* column_of_slope = nullptr;
  float* columns = nullptr;
  float* fluxes = nullptr;  ///< Laid out like `columns`.
  float* weights = nullptr;
  TableLayout layout;
  std::span<const MirrorLayout> mirrors;
  float* history = nullptr;
  float* backgrounds = nullptr;  ///< Each sensor's, from its first band on. Null if none has one.
  std::uint32_t slow_columns = 0;
  float* filter_past = nullptr;  ///< `sensor_filter_rows` of those.

  [[nodiscard]] TAU0_DEVICE BandWork band_work(const Band& band, const std::byte* pixels,
                                               const float* tables) const noexcept {
    const SensorLayout& sensor = sensors[band.sensor];
    return {.sensor = &sensor,
            .pixels = pixels,
            .dark = tables + sensor.dark,
            .flat = tables + sensor.flat,
            .scalars = struct_at<SensorScalars>(tables, sensor.scalars),
            .background = backgrounds != nullptr ? backgrounds[band.sensor] : 0,
            .subapertures = band.subapertures,
            .subaperture_pixel = subaperture_pixel + band.first_subaperture,
            .reference = tables + layout.reference + band.first_column,
            .floors = tables + layout.floor + band.first_column,
            .fluxes = fluxes + band.first_column,
            .slopes = columns + band.first_column,
            .weights = weights + band.first_subaperture,
            .spots = tables + band.spots};
  }

  [[nodiscard]] TAU0_DEVICE float light_cap(const Band& band, const float* tables) const noexcept {
    return struct_at<SensorScalars>(tables, sensors[band.sensor].scalars).light_cap;
  }

  [[nodiscard]] constexpr std::span<const float> delayed_state() const noexcept {
    return {history + offset_of(HistoryRow::delayed_state, layout), layout.stride};
  }

  [[nodiscard]] TAU0_DEVICE LawWork law_work(const float* tables, const FrameParameters& frame, const float* state,
                                             float* next_state) const noexcept {
    return {struct_at<TableHeader>(tables, layout.header), frame, layout, tables, history, state, next_state};
  }
};

/// What a filter with history works on between frames.
struct HistoryWork {
  const Workspace& workspace;
  const float* tables;
  const float* product;  ///< The matrix times the interaction matrix, in padded rows. Null without POLC.
  const float* state;
  std::span<const float> seen;  ///< What that multiplies: the actuators' delayed state. Empty behind the modes.
  const float* predictor;       ///< Its block. Null unless it runs.

  [[nodiscard]] constexpr std::size_t stride() const noexcept { return workspace.layout.stride; }
  [[nodiscard]] constexpr float* row(HistoryRow which) const noexcept {
    return workspace.history + offset_of(which, workspace.layout);
  }
};

}  // namespace tau0
