#include "rtc/model/packed/band_plan.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "rtc/base/ranges.hpp"

namespace tau0 {
namespace {

/// A band before its columns are assigned. Its subapertures are given by their indices in the sensor.
struct Cut {
  std::uint32_t sensor;
  std::uint32_t rows;
  std::vector<std::uint32_t> subapertures;
};

std::uint32_t first_pixel(const Sensor& sensor, std::uint32_t subaperture) {
  const Point& at = sensor.subapertures[subaperture];
  return static_cast<std::uint32_t>(at.y + sensor.pupils[0].y) * sensor.width +
         static_cast<std::uint32_t>(at.x + sensor.pupils[0].x);
}

std::uint32_t rows_needed(const Sensor& sensor, const Point& at) {
  const std::uint32_t first = sensor.has_pixel_map() ? 0 : sensor.window - 1;  // In order, the last pixel comes last.
  std::uint32_t rows = 0;
  for (const Point& pupil : sensor.used_pupils()) {
    const auto corner =
        static_cast<std::size_t>(at.y + pupil.y) * sensor.width + static_cast<std::size_t>(at.x + pupil.x);
    for (std::size_t y = first; y < sensor.window; ++y) {
      for (std::size_t x = first; x < sensor.window; ++x)
        rows = std::max(rows, sensor.rows_for(corner + y * sensor.width + x));
    }
  }
  return rows;
}

void cut_sensor(const Sensor& sensor, std::uint32_t index, const BandPolicy& policy, std::vector<Cut>& cuts) {
  std::uint32_t background_rows = 0;
  for (const std::uint32_t pixel : sensor.background_pixels)
    background_rows = std::max(background_rows, sensor.rows_for(pixel));
  const std::vector<std::uint32_t> needs =
      mapped(sensor.subapertures, [&](const Point& at) { return std::max(rows_needed(sensor, at), background_rows); });
  const auto position = [&](std::uint32_t subaperture) { return first_pixel(sensor, subaperture); };
  std::vector<std::uint32_t> order(sensor.subapertures.size());
  std::iota(order.begin(), order.end(), 0U);
  std::ranges::stable_sort(
      order, {}, [&](std::uint32_t subaperture) { return std::pair(needs[subaperture], position(subaperture)); });

  const double window_rows = static_cast<double>(sensor.window) * sensor.raw_rows() / sensor.height;
  const double extent = needs[order.back()] - needs[order.front()] + window_rows;
  const double one_row = sensor.type == SensorType::shack_hartmann ? window_rows : std::ceil(extent / 64);
  const double unit = std::max(one_row, extent * policy.smallest_share);
  const std::ptrdiff_t max_subapertures = policy.max_columns / (has_two_axes(sensor.type) ? 2 : 1);

  const auto first_cut = static_cast<std::ptrdiff_t>(cuts.size());
  double height = unit;
  for (auto end = order.end(); end != order.begin();) {
    const std::uint32_t rows = needs[*(end - 1)];
    auto begin = end - 1;
    while (begin != order.begin() && end - begin < max_subapertures && rows - needs[*(begin - 1)] < height) {
      --begin;
    }
    cuts.push_back({index, rows, {begin, end}});
    std::ranges::stable_sort(cuts.back().subapertures, {}, position);
    end = begin;
    height = std::max(unit, std::min(height * policy.growth, extent * policy.largest_share));
  }
  std::reverse(cuts.begin() + first_cut, cuts.end());
}

std::vector<Cut> cut_system(const System& system, const BandPolicy& policy) {
  std::vector<Cut> cuts;
  for (std::uint32_t s = 0; s < system.sensors.size(); ++s) cut_sensor(system.sensors[s], s, policy, cuts);
  std::stable_sort(cuts.begin(), cuts.end(), [&](const Cut& a, const Cut& b) {
    if (system.sensors[a.sensor].is_slow() != system.sensors[b.sensor].is_slow())
      return system.sensors[a.sensor].is_slow();
    return std::uint64_t{a.rows} * system.sensors[b.sensor].raw_rows() <
           std::uint64_t{b.rows} * system.sensors[a.sensor].raw_rows();
  });
  return cuts;
}

std::uint32_t usual_pitch(const Sensor& sensor) {
  if (sensor.centroider != Centroider::matched_filter) return sensor.window;
  std::vector<Point> corners = sensor.subapertures;
  std::ranges::sort(corners, {}, [](const Point& at) { return std::pair(at.y, at.x); });
  std::vector<std::size_t> counts(sensor.window);  // For each gap.
  for (std::size_t i = 1; i < corners.size(); ++i) {
    const std::size_t gap = static_cast<std::size_t>(corners[i].x - corners[i - 1].x) - sensor.window;
    if (corners[i].y == corners[i - 1].y && gap < counts.size()) ++counts[gap];
  }
  return sensor.window + static_cast<std::uint32_t>(std::ranges::max_element(counts) - counts.begin());
}

SensorLayout layout_of(const Sensor& sensor, std::uint32_t first_slope) {
  SensorLayout layout{.type = sensor.type,
                      .pixel_type = sensor.pixel_type,
                      .centroider = sensor.centroider,
                      .is_slow = sensor.is_slow(),
                      .is_optional = sensor.is_optional,
                      .width = sensor.width,
                      .window = sensor.window,
                      .max_shift = sensor.max_shift,
                      .pitch = usual_pitch(sensor),
                      .subapertures = static_cast<std::uint32_t>(sensor.subapertures.size()),
                      .first_slope = first_slope,
                      .slopes = static_cast<std::uint32_t>(sensor.slope_count())};
  for (std::size_t p = 0; p < sensor.pupils.size(); ++p) {
    layout.pupil_shift[p] = (sensor.pupils[p].y - sensor.pupils[0].y) * static_cast<std::int32_t>(sensor.width) +
                            (sensor.pupils[p].x - sensor.pupils[0].x);
  }
  return layout;
}

void place(const Sensor& sensor, const Cut& cut, BandPlan& plan) {
  const SensorLayout& layout = plan.sensors[cut.sensor];
  const auto subapertures = static_cast<std::uint32_t>(cut.subapertures.size());
  const std::uint32_t axes = has_two_axes(sensor.type) ? 2 : 1;
  const Band band{.sensor = cut.sensor,
                  .rows = cut.rows,
                  .first_subaperture = static_cast<std::uint32_t>(plan.subaperture_pixel.size()),
                  .subapertures = subapertures,
                  .first_column = plan.padded_columns,
                  .columns = subapertures * axes};
  for (std::uint32_t i = 0; i < subapertures; ++i) {
    plan.subaperture_pixel.push_back(first_pixel(sensor, cut.subapertures[i]));
    for (std::uint32_t axis = 0; axis < axes; ++axis) {
      plan.column_of_slope[layout.first_slope + axis * layout.subapertures + cut.subapertures[i]] =
          band.first_column + axis * subapertures + i;
    }
  }
  // The padding repeats the last subaperture, so that a whole vector of subapertures is always safe to read.
  const std::uint32_t last = plan.subaperture_pixel.back();
  plan.subaperture_pixel.resize(band.first_subaperture + round_up(subapertures, band_alignment), last);
  plan.padded_columns += round_up(band.columns, band_alignment);
  if (sensor.is_slow()) plan.slow_columns = plan.padded_columns;
  plan.bands.push_back(band);
}

/// Hands out the tables' room, in whole cache lines.
struct TableRoom {
  std::size_t size = 0;

  std::size_t take(std::size_t count) { return std::exchange(size, size + round_up<std::size_t>(count, panel_rows)); }
  std::size_t take_bytes(std::size_t bytes) { return take(divide_up(bytes, sizeof(float))); }
};

/// `filters` is the number of the system's real mirrors.
LawPlan lay_out_law(std::span<const Mirror> mirrors, std::size_t filters, TableRoom& room) {
  LawPlan plan;
  for (const Mirror& mirror : mirrors) plan.outputs += mirror.actuators;
  plan.padded_outputs = round_up(plan.outputs, panel_rows);
  TableLayout& at = plan.tables;
  at.stride = plan.padded_outputs;
  at.header = room.take_bytes(sizeof(TableHeader));
  at.delay = room.take(history_depth);
  for (std::size_t* row :
       {&at.bias, &at.base, &at.low, &at.high, &at.step, &at.walk_step, &at.offset, &at.is_active, &at.is_slaved,
        &at.gain, &at.retention, &at.optical_gain, &at.filter, &at.direct, &at.is_replaced, &at.newest, &at.fold_gain})
    *row = room.take(at.stride);
  at.predictor = room.take_bytes(sizeof(PredictorLayout));
  at.neighbours = room.take(neighbour_sides * at.stride);
  at.filters = room.take((filters + 2) * 2 * history_depth);  // And one for open outputs, and one of zeros.
  at.resumed = room.take((2 + history_depth) * at.stride);
  std::uint32_t first = 0;
  for (const Mirror& mirror : mirrors) {
    plan.mirrors.push_back({.first = first,
                            .end = first + mirror.actuators,
                            .removes_piston = mirror.removes_piston,
                            .takes_offload = mirror.offloaded_mirror.has_value(),
                            .scalars = room.take_bytes(sizeof(MirrorScalars)),
                            .coupled_limits = room.take_bytes(sizeof(CoupledLimits)),
                            .offload = room.take(mirror.offloaded_mirror ? mirror.actuators * at.stride : 0)});
    first += mirror.actuators;
  }
  return plan;
}

void lay_out_tables(const System& system, BandPlan& plan) {
  TableRoom room;
  static_cast<LawPlan&>(plan) = lay_out_law(system.as_zonal().mirrors, system.mirrors.size(), room);
  if (system.modes > 0) plan.projected = lay_out_law(system.mirrors, system.mirrors.size(), room);
  plan.tables.reference = room.take(plan.padded_columns + band_alignment);
  plan.tables.floor = room.take(plan.padded_columns + band_alignment);
  for (std::size_t s = 0; s < plan.sensors.size(); ++s) {
    SensorLayout& layout = plan.sensors[s];
    layout.scalars = room.take_bytes(sizeof(SensorScalars));
    layout.dark = room.take(system.sensors[s].pixel_count());
    layout.flat = room.take(system.sensors[s].pixel_count());
    if (!system.sensors[s].background_pixels.empty()) layout.background = room.take_bytes(sizeof(BackgroundPixels));
    layout.first_band =
        static_cast<std::uint32_t>(std::ranges::find(plan.bands, s, &Band::sensor) - plan.bands.begin());
    layout.row_scale = room.take(plan.outputs);
    if (system.sensors[s].has_filter()) layout.filter = room.take_bytes(sizeof(FilterCoefficients));
    if (layout.is_optional && is_normalised(layout.type)) layout.bias = room.take(plan.outputs);
  }
  for (Band& band : plan.bands) band.spots = room.take(spots_size(plan.sensors[band.sensor], band));
  plan.table_size = room.size;
}

}  // namespace

BandPlan::BandPlan(const System& system, const BandPolicy& policy) : column_of_slope(system.slope_count()) {
  for (std::size_t s = 0; s < system.sensors.size(); ++s)
    sensors.push_back(layout_of(system.sensors[s], static_cast<std::uint32_t>(system.first_slope(s))));
  for (const Cut& cut : cut_system(system, policy)) place(system.sensors[cut.sensor], cut, *this);
  lay_out_tables(system, *this);
}

std::pair<std::size_t, std::size_t> BandPlan::pixel_range(const Band& band) const noexcept {
  const SensorLayout& sensor = sensors[band.sensor];
  const auto [least_shift, most_shift] = std::ranges::minmax(sensor.pupil_shift);
  const auto row_of = [&](std::uint32_t subaperture, std::int64_t shift) {
    return static_cast<std::size_t>(subaperture_pixel[band.first_subaperture + subaperture] + shift) / sensor.width;
  };
  return {row_of(0, least_shift) * sensor.width,
          (row_of(band.subapertures - 1, most_shift) + sensor.window) * sensor.width};
}

}  // namespace tau0
