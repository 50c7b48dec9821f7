// How the fast engines lay out their work and their parameters: plain data and offsets, the same on the CPU and on the
// GPU. A "column" is a slope in the order in which bands arrive.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "rtc/model/kinds.hpp"
#include "rtc/model/parameter_table.hpp"

namespace tau0 {

/// Each band's subapertures and columns start at a multiple of this; the gaps hold zeros.
constexpr std::uint32_t band_alignment = 8;
/// Actuators are padded to a multiple of this: a cache line of f32.
constexpr std::uint32_t panel_rows = 16;

/// The subapertures of one sensor that can be measured once `rows` rows of its raw frame have arrived.
struct Band {
  std::uint32_t sensor = 0;
  std::uint32_t rows = 0;
  std::uint32_t first_subaperture = 0;
  std::uint32_t subapertures = 0;
  std::uint32_t first_column = 0;
  std::uint32_t columns = 0;  ///< The x of all its subapertures, then their y if they have one.
  std::size_t spots = 0;      ///< An offset into the tables: see `spot_at` and `FilterLayout`.
};

/// Where a subaperture's spot begins within its band. Its pixels are `band_alignment` apart, so that a vector holds
/// the same pixel of several subapertures.
constexpr std::size_t spot_at(std::uint32_t subaperture, std::uint32_t window) noexcept {
  return std::size_t{subaperture - subaperture % band_alignment} * window * window + subaperture % band_alignment;
}

/// A matched filter has weights for x, for y and for the signal.
constexpr std::uint32_t filter_planes = 3;

/// A band's matched filters lie side by side, `pitch` apart, so that those of neighbouring windows lie as their pixels
/// do. Each row of pixels has a row of weights for each plane.
struct FilterLayout {
  constexpr FilterLayout(std::uint32_t subapertures, std::uint32_t window_pitch) noexcept
      : pitch(window_pitch), plane((subapertures * pitch + panel_rows - 1) / panel_rows * panel_rows) {}

  /// Of a pixel's weight for x.
  [[nodiscard]] constexpr std::size_t at(std::uint32_t subaperture, std::uint32_t x, std::uint32_t y) const noexcept {
    return std::size_t{y} * filter_planes * plane + (subaperture * pitch + x);
  }

  std::uint32_t pitch;
  std::uint32_t plane;  ///< From a weight to that of the next plane.
};

struct SensorLayout {
  SensorType type{};
  PixelType pixel_type{};
  Centroider centroider{};
  bool is_slow = false;
  bool is_optional = false;
  std::uint32_t width = 0;
  std::uint32_t window = 0;
  std::uint32_t max_shift = 0;
  std::uint32_t pitch = 0;  ///< The usual step from a window to the next in its row, or else its side.
  std::array<std::int32_t, 4> pupil_shift{};  ///< From a pixel of pupil A to the same place in A, B, C and D.
  std::uint32_t subapertures = 0;
  std::uint32_t first_slope = 0;
  std::uint32_t slopes = 0;
  std::uint32_t first_band = 0;
  // Offsets into the tables.
  std::size_t scalars = 0;  ///< Its SensorScalars.
  std::size_t dark = 0;
  std::size_t flat = 0;
  std::size_t background = 0;  ///< Its BackgroundPixels; 0 if it has none.
  std::size_t row_scale = 0;   ///< Per actuator: what turns its packed matrix entries into true ones, times its gain.
  std::size_t filter = 0;      ///< Its FilterCoefficients; 0 if it has none.
  std::size_t bias = 0;        ///< Per actuator: R·reference, if it is normalised and optional; else 0.

  /// Whether it must be found before these bands are measured.
  [[nodiscard]] constexpr bool needs_background(std::uint32_t first, std::uint32_t end) const noexcept {
    return background != 0 && first <= first_band && first_band < end;
  }
};

struct FilterCoefficients {
  std::uint32_t order = 0;
  std::array<float, history_depth + 1> numerator{};
  std::array<float, history_depth + 1> denominator{};
};

/// The floats of a band's `spots`. A vector may reach past the last filter.
constexpr std::size_t spots_size(const SensorLayout& sensor, const Band& band) noexcept {
  if (sensor.centroider == Centroider::matched_filter)
    return FilterLayout(band.subapertures, sensor.pitch).at(0, panel_rows, sensor.window);
  const std::uint32_t padded = (band.subapertures + band_alignment - 1) / band_alignment * band_alignment;
  return uses_spot(sensor.centroider) ? spot_at(padded, sensor.window) : 0;
}

/// Without the bad ones.
struct BackgroundPixels {
  std::uint32_t count = 0;
  std::array<std::uint32_t, max_background_pixels> pixels{};
};

struct MirrorLayout {
  std::uint32_t first = 0;
  std::uint32_t end = 0;
  bool removes_piston = false;
  bool takes_offload = false;
  // Offsets into the tables.
  std::size_t scalars = 0;  ///< Its MirrorScalars.
  std::size_t coupled_limits = 0;
  std::size_t offload = 0;  ///< A row for each of its actuators, over all mirrors' padded ones; times the gain.
};

/// Less what rounding can add. FLT_MAX or more where there is none.
struct CoupledLimits {
  float difference = 0;
  float stroke = 0;
  float active_actuators = 0;  ///< At least 1.
};

/// The kinds of the filter stage.
enum class FilterKind : std::uint8_t {
  frozen,      ///< The loop is open or on hold: the slopes do not count, and the state stays.
  integrator,  ///< A leaky integrator, whose state is all that it remembers.
  iir,         ///< Any law with history: a higher order, pseudo open-loop control (POLC), offloads or piston removal.
  projected,   ///< For the actuators of a modal loop, whose modes have the filter.
  blended,     ///< The predictor or a plug-in, beside the integrator.
};

struct TableHeader {
  LoopScalars scalars;
  FilterKind filter{};
  LoopMode mode{};
  bool has_bounds = false;
  bool is_modal = false;
  bool has_limits = false;  ///< Of the modes: whether any has one.
  bool predicts = false;    ///< In a closed loop.
};

/// Offsets into a predictor's block of floats, which starts with its product. All rows are padded.
struct PredictorLayout {
  std::uint32_t source_count = 0;
  std::uint32_t state_count = 0;
  std::size_t states = 0;  ///< In each row, the states' columns follow the padded outputs'.
  std::size_t start = 0;
  std::size_t weights = 0;
  std::size_t sources = 0;  ///< Likewise numbered.
  std::size_t size = 0;
};

/// "The tables" are one array of floats with a whole parameter set but its matrix. These are offsets into it. A modal
/// loop has two such layouts in one array: that of its modes, which count as one mirror, and that of its actuators.
struct TableLayout {
  std::size_t header = 0;
  std::size_t delay = 0;      ///< For each past state, its share in the one that a frame sees.
  std::size_t reference = 0;  ///< Per column.
  std::size_t bias = 0;       ///< Per actuator: R·reference over the normalised sensors that are not optional.
  std::size_t base = 0;       ///< Per actuator.
  std::size_t floor =
      0;  ///< Per column: at a window's x, the flux at or below which it is dark; at its y, its threshold.
  // Per actuator: its ActuatorLimits, and what bounds.hpp needs.
  std::size_t low = 0;
  std::size_t high = 0;
  std::size_t step = 0;
  std::size_t walk_step = 0;
  std::size_t offset = 0;
  std::size_t is_active = 0;
  std::size_t is_slaved = 0;
  std::size_t neighbours = 0;  ///< A row for each side.
  // Per actuator: its OutputLaw.
  std::size_t gain = 0;
  std::size_t retention = 0;
  std::size_t optical_gain = 0;
  std::size_t filter = 0;   ///< Its place among the `filters`.
  std::size_t filters = 0;  ///< Each has what the past states are multiplied by, and then the past inputs.
  std::size_t direct = 0;   ///< Per actuator: the first coefficient of its numerator.
  std::size_t is_replaced = 0;
  std::size_t newest = 0;     ///< Per actuator: what the predictor multiplies −R·s by.
  std::size_t fold_gain = 0;  ///< Per actuator: see `newest_gains`.
  std::size_t predictor = 0;  ///< Its PredictorLayout.
  std::size_t resumed = 0;    ///< A state and a last command to start from, and behind them the past states.
  /// From one row of actuators to the next: from a state to its last command, and within a filter's history.
  std::size_t stride = 0;
};

/// A struct that the packer has copied into the tables whole.
template <class Struct>
TAU0_DEVICE const Struct& struct_at(const float* tables, std::size_t offset = 0) noexcept {
  return *reinterpret_cast<const Struct*>(tables + offset);
}

}  // namespace tau0
