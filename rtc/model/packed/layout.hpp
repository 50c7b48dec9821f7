// How the fast engines lay out their work and their parameters: plain data and offsets, the same on the processor and
// on the GPU. A "column" is a slope in the order in which bands arrive.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "rtc/model/frame_record.hpp"
#include "rtc/model/kinds.hpp"

namespace tau0 {

/// Each band's subapertures and columns start at a multiple of this; the gaps hold zeros.
constexpr std::uint32_t band_alignment = 8;
/// Actuators are padded to a multiple of this: a cache line of f32.
constexpr std::uint32_t panel_rows = 16;

/// The subapertures of one sensor that can be measured once `rows` rows of its frame have arrived.
struct Band {
  std::uint32_t sensor = 0;
  std::uint32_t rows = 0;
  std::uint32_t first_subaperture = 0;
  std::uint32_t subapertures = 0;
  std::uint32_t first_column = 0;
  std::uint32_t columns = 0;  ///< The x of all its subapertures, then their y if they have one.
  std::size_t spots = 0;      ///< An offset into the tables: see `spot_at`.
};

/// Where a subaperture's spot begins among its band's. Its pixels are `band_alignment` apart, so that a vector holds
/// the same pixel of several subapertures.
constexpr std::size_t spot_at(std::uint32_t subaperture, std::uint32_t window) noexcept {
  return std::size_t{subaperture - subaperture % band_alignment} * window * window + subaperture % band_alignment;
}

struct SensorLayout {
  SensorType type{};
  PixelType pixel_type{};
  Centroider centroider{};
  std::uint32_t width = 0;
  std::uint32_t window = 0;
  std::uint32_t max_shift = 0;
  std::array<std::int32_t, 4> pupil_shift{};  ///< From a pixel of pupil A to the same place in A, B, C and D.
  std::uint32_t subapertures = 0;
  std::uint32_t first_slope = 0;
  std::uint32_t slopes = 0;
  // Offsets into the tables.
  std::size_t threshold = 0;
  std::size_t min_flux = 0;
  std::size_t brightest = 0;
  std::size_t dark = 0;
  std::size_t flat = 0;
  std::size_t row_scale = 0;  ///< Per actuator: what turns this sensor's packed matrix entries back into true ones.
};

struct MirrorLayout {
  std::uint32_t first = 0;
  std::uint32_t end = 0;
  bool removes_piston = false;
  bool takes_offload = false;
  // Offsets into the tables.
  std::size_t filter = 0;   ///< What each past state is multiplied by, and then each past correction.
  std::size_t offload = 0;  ///< A row for each of its actuators, over all mirrors' padded ones; times the gain.
};

/// The rows of "the past": what a law that looks back keeps beside the loop's memory, each `memory_stride` long.
enum class Past : std::uint32_t {  // NOLINT(*-enum-initial-value,cert-int09-c)
  states = 0,                      ///< The newest first.
  corrections = history_depth,     ///< Likewise: what went into the filter.
  newest = 2 * history_depth,      ///< The correction of the frame in hand.
  seen,                            ///< The state that the coming frame sees.
  lead,                            ///< What is added to the coming frame's R·s.
  carry,                           ///< The filter's terms that the coming frame has no part in.
  raw_lead,                        ///< These two still have their piston.
  raw_carry,
  rows,
};

/// "The tables" are one array of floats with a whole parameter set but its matrix. These are offsets into it.
struct TableLayout {
  static constexpr std::size_t keep = 0;  ///< 1 − leak.
  static constexpr std::size_t gain = 1;
  static constexpr std::size_t is_idle = 2;  ///< Open or on hold: the slopes do not count, and the state stays.
  static constexpr std::size_t has_history = 3;
  static constexpr std::size_t delay = 4;  ///< For each past state, its share in the one that a frame sees.
  static constexpr std::size_t is_bare = delay + history_depth;  ///< The result is R·s, and the law is another's job.
  std::size_t reference = 0;                                     ///< Per column.
  std::size_t bias = 0;     ///< Per actuator: R·reference over the normalised sensors.
  std::size_t base = 0;     ///< Per actuator.
  std::size_t limit = 0;    ///< Per actuator.
  std::size_t step = 0;     ///< Per actuator.
  std::size_t direct = 0;   ///< Per actuator: the first coefficient of its numerator.
  std::size_t resumed = 0;  ///< A memory to start from, and behind it the past states.
  std::size_t size = 0;
  /// A loop's memory is its state, and this far behind that its last command.
  std::size_t memory_stride = 0;

  [[nodiscard]] constexpr std::size_t of(Past row) const noexcept {
    return static_cast<std::size_t>(row) * memory_stride;
  }
};
static_assert(TableLayout::is_bare < panel_rows, "The scalars have one cache line.");

/// One band of one frame, ready to be measured.
///
/// Beside its slopes, each subaperture gives a weight: its flux for a normalised sensor, else 1 if it is lit and 0 if
/// it is dark; and NaN if any value that it used was not finite. So one sum per sensor is all that `judge` needs.
struct BandWork {
  const SensorLayout* sensor;
  const std::byte* pixels;
  const float* dark;
  const float* flat;
  float threshold;
  float min_flux;
  std::uint32_t subapertures;
  const std::uint32_t* subaperture_pixel;
  const float* reference;  ///< Laid out like `slopes`. Normalised sensors leave it for later.
  float* slopes;           ///< x at [subaperture], y at [subapertures + subaperture].
  float* weights;
  const float* spots;
  float brightest;
};

/// An engine's arrays, in its own memory.
struct Workspace {
  std::span<const SensorLayout> sensors;
  const std::uint32_t* subaperture_pixel = nullptr;
  const std::uint32_t* column_of_slope = nullptr;
  float* columns = nullptr;
  float* weights = nullptr;
  TableLayout at;
  std::span<const MirrorLayout> mirrors;
  float* past = nullptr;

  [[nodiscard]] constexpr BandWork work_for(const Band& band, const std::byte* pixels,
                                            const float* tables) const noexcept {
    const SensorLayout& sensor = sensors[band.sensor];
    return {.sensor = &sensor,
            .pixels = pixels,
            .dark = tables + sensor.dark,
            .flat = tables + sensor.flat,
            .threshold = tables[sensor.threshold],
            .min_flux = tables[sensor.min_flux],
            .subapertures = band.subapertures,
            .subaperture_pixel = subaperture_pixel + band.first_subaperture,
            .reference = tables + at.reference + band.first_column,
            .slopes = columns + band.first_column,
            .weights = weights + band.first_subaperture,
            .spots = tables + band.spots,
            .brightest = tables[sensor.brightest]};
  }

  /// A finished frame's slope, as the user knows it. `factor` is its sensor's `flux_factor`.
  [[nodiscard]] constexpr float slope(std::uint32_t index, const SensorLayout& sensor, float factor,
                                      const float* tables) const noexcept {
    const std::uint32_t column = column_of_slope[index];
    if (!is_normalised(sensor.type)) return columns[column];
    return factor == 0 ? 0 : columns[column] * factor - tables[at.reference + column];
  }
};

/// What a sensor's columns are multiplied by, given the sum of its weights; 0 if the sensor is dark.
constexpr float flux_factor(const SensorLayout& sensor, float weight, const float* tables) noexcept {
  if (!is_normalised(sensor.type)) return weight > 0 ? 1.0F : 0.0F;
  const float mean = weight / static_cast<float>(sensor.subapertures);
  return mean > tables[sensor.min_flux] ? 1 / mean : 0;
}

/// Whether a whole frame is usable, given the sum of each sensor's weights. A bare result only names a dark sensor,
/// and is then of no use: a closed loop holds the frame, and any other does not look at R·s.
constexpr Verdict judge(std::span<const SensorLayout> sensors, const float* weights, const float* tables) noexcept {
  Verdict verdict;
  for (std::size_t s = 0; s < sensors.size(); ++s) {
    const float factor = flux_factor(sensors[s], weights[s], tables);
    if (!is_finite(weights[s]) || !is_finite(factor)) return {Outcome::held_non_finite, static_cast<std::uint8_t>(s)};
    if (sensors[s].type == SensorType::shack_hartmann) {
      verdict.dark_windows += sensors[s].subapertures - static_cast<std::uint32_t>(weights[s]);
    }
    if (factor == 0 && tables[TableLayout::is_idle] == 0 && verdict.sensor == no_sensor) {
      if (tables[TableLayout::is_bare] == 0) verdict.outcome = Outcome::held_dark;
      verdict.sensor = static_cast<std::uint8_t>(s);
    }
  }
  return verdict;
}

}  // namespace tau0
