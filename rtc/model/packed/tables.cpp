#include "rtc/model/packed/tables.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "rtc/model/limits.hpp"

namespace tau0 {
namespace {

template <class Struct>
void pack_struct(const Struct& value, float& place) noexcept {
  static_assert(std::is_trivially_copyable_v<Struct>);
  std::memcpy(static_cast<void*>(&place), &value, sizeof value);
}

// The integrator with no memory, no base, no limit and a gain of −1 gives R·s, bit for bit.
TableHeader header_of(const System& system, const Parameters& parameters) noexcept {
  TableHeader header{static_cast<const LoopScalars&>(parameters), FilterKind::frozen, parameters.mode,
                     has_bounds(parameters)};
  switch (parameters.mode) {
    case LoopMode::open:
    case LoopMode::hold:
    case LoopMode::parked: break;
    case LoopMode::closed:
      header.filter = has_history(system, parameters) ? FilterKind::iir : FilterKind::integrator;
      break;
    case LoopMode::reconstruct: return {{.gain = -1, .leak = 1}, FilterKind::integrator, parameters.mode};
  }
  return header;
}

void pack_base_and_limits(const System& system, const BandPlan& plan, const Parameters& parameters,
                          std::span<float> tables) {
  const TableLayout& at = plan.tables;
  ActuatorLimits limits(system, parameters);
  for (std::size_t a = 0; a < plan.actuators; ++a) tables[at.base + a] = parameters.base(a);
  if (parameters.mode == LoopMode::reconstruct) {
    std::fill_n(&tables[at.base], plan.actuators, 0.0F);
    std::ranges::fill(limits.low, -FLT_MAX);
    std::ranges::fill(limits.high, FLT_MAX);
    std::ranges::fill(limits.step, INFINITY);
  }
  for (std::size_t m = 0; m < plan.mirrors.size(); ++m) {
    // Coupled limits can stall a walk, so its end cannot be told from the steps.
    if (parameters.mode == LoopMode::open && parameters.law(m).has_coupled_limits())
      std::ranges::copy(system.part_of(m, std::span(limits.walk_step)), &limits.step[plan.mirrors[m].first]);
  }
  std::ranges::copy(limits.low, &tables[at.low]);
  std::ranges::copy(limits.high, &tables[at.high]);
  std::ranges::copy(limits.step, &tables[at.step]);
  std::ranges::copy(limits.walk_step, &tables[at.walk_step]);
  std::ranges::copy(parameters.offset, &tables[at.offset]);
}

void pack_coupling(const TableLayout& at, const MirrorLayout& mirror, const MirrorLaw& law, float limit,
                   std::span<float> tables) {
  const std::size_t count = mirror.end - mirror.first;
  float active = 0;
  for (std::size_t a = 0; a < count; ++a) {
    active += tables[at.is_active + mirror.first + a] = law.is_active(a) ? 1 : 0;
    tables[at.is_slaved + mirror.first + a] = law.is_slaved(a) ? 1 : 0;
    for (std::size_t side = 0; side < neighbour_sides; ++side) {
      tables[at.neighbours + side * at.stride + mirror.first + a] =
          law.neighbours.empty() ? static_cast<float>(a) : law.neighbours[side * count + a];
    }
  }
  const double difference = law.max_difference > 0 ? law.max_difference - difference_margin * limit : FLT_MAX;
  const double stroke = law.max_stroke > 0 ? law.max_stroke * (1 - stroke_margin) : FLT_MAX;
  pack_struct(CoupledLimits{static_cast<float>(difference), static_cast<float>(stroke), std::max(active, 1.0F)},
              tables[mirror.coupled_limits]);
}

void pack_filters(const System& system, const BandPlan& plan, const Parameters& parameters, std::span<float> tables) {
  for (std::uint32_t k = 0; k < history_depth; ++k) {
    tables[plan.tables.delay + k] =
        static_cast<float>(std::max(0.0, 1 - std::abs(parameters.pseudo_open_loop.delay_frames - (k + 1))));
  }
  for (std::size_t m = 0; m < plan.mirrors.size(); ++m) {
    const MirrorLayout& mirror = plan.mirrors[m];
    MirrorLaw law = parameters.law(m);
    pack_struct<MirrorScalars>(law, tables[mirror.scalars]);
    pack_coupling(plan.tables, mirror, law, parameters.limit[mirror.first], tables);
    law.numerator.resize(history_depth + 1);
    law.denominator.resize(history_depth + 1);
    std::fill_n(&tables[plan.tables.direct + mirror.first], mirror.end - mirror.first, law.numerator[0]);
    for (std::uint32_t k = 0; k < history_depth; ++k) {
      tables[mirror.filter + k] = static_cast<float>((parameters.leak - 1) * law.denominator[k + 1]);
      tables[mirror.filter + history_depth + k] = law.numerator[k + 1];
    }
    if (!mirror.takes_offload) continue;
    const MirrorLayout& offloaded = plan.mirrors[*system.mirrors[m].offloaded_mirror];
    const MirrorLaw& offloaded_law = parameters.law(*system.mirrors[m].offloaded_mirror);
    const std::size_t columns = offloaded.end - offloaded.first;
    for (std::size_t i = 0; i < law.offload.size(); ++i) {
      tables[mirror.offload + i / columns * plan.tables.stride + offloaded.first + i % columns] =
          offloaded_law.is_active(i % columns) ? static_cast<float>(law.offload_gain * law.offload[i]) : 0;
    }
  }
}

void pack_resumption(const Resumption& resumption, std::size_t stride, float* memory) {
  const std::size_t actuators = resumption.command.size();
  const std::size_t states = resumption.state.size() / actuators;
  std::fill_n(memory, (2 + history_depth) * stride, 0.0F);
  std::ranges::copy(resumption.command, memory + stride);
  for (std::size_t k = 0; states > 0 && k < history_depth; ++k)
    std::copy_n(&resumption.state[std::min(k, states - 1) * actuators], actuators, memory + (2 + k) * stride);
  std::copy_n(memory + 2 * stride, actuators, memory);
}

/// A template loses its mean, which moves no peak of a cyclic correlation but would cost the sums their last digits.
void pack_spots(const Sensor& sensor, const BandPlan& plan, const Band& band, std::span<const float> spots,
                std::span<float> tables) {
  const std::size_t pixels = sensor.window_pixels();
  for (std::size_t subaperture = 0; subaperture < sensor.subapertures.size(); ++subaperture) {
    // Before the band's first column, the difference wraps round to a large number.
    const std::uint32_t place =
        plan.column_of_slope[plan.sensors[band.sensor].first_slope + subaperture] - band.first_column;
    if (place >= band.subapertures) continue;
    const std::span<const float> spot = spots.subspan(subaperture * pixels % spots.size(), pixels);
    const double mean = sensor.centroider == Centroider::correlation
                            ? std::accumulate(spot.begin(), spot.end(), 0.0) / static_cast<double>(pixels)
                            : 0;
    float* packed = &tables[band.spots + spot_at(place, sensor.window)];
    for (std::size_t i = 0; i < pixels; ++i) packed[i * band_alignment] = static_cast<float>(spot[i] - mean);
  }
}

}  // namespace

std::vector<float> references_by_column(const BandPlan& plan, const Parameters& parameters) {
  std::vector<float> references(plan.padded_columns);
  for (std::size_t s = 0; s < plan.sensors.size(); ++s) {
    for (std::uint32_t i = 0; i < plan.sensors[s].slopes; ++i)
      references[plan.column_of_slope[plan.sensors[s].first_slope + i]] = parameters.sensors[s].reference[i];
  }
  return references;
}

void pack_tables(const System& system, const BandPlan& plan, const Parameters& parameters,
                 const MatrixConstants& constants, std::span<float> tables) {
  pack_struct(header_of(system, parameters), tables[0]);
  pack_base_and_limits(system, plan, parameters, tables);
  pack_filters(system, plan, parameters, tables);
  pack_resumption(parameters.resumption.value_or(Resumption{shape_at_start(system, parameters)}), plan.tables.stride,
                  &tables[plan.tables.resumed]);
  std::ranges::copy(references_by_column(plan, parameters), &tables[plan.tables.reference]);
  std::ranges::copy(constants.bias, &tables[plan.tables.bias]);
  for (std::size_t s = 0; s < plan.sensors.size(); ++s) {
    const SensorLayout& sensor = plan.sensors[s];
    const SensorCalibration& calibration = parameters.sensors[s];
    pack_struct<SensorScalars>(calibration, tables[sensor.scalars]);
    for (std::size_t i = 0; i < sensor.subapertures; ++i) {
      tables[plan.tables.floor + plan.column_of_slope[sensor.first_slope + i]] =
          std::max(calibration.min_flux, calibration.floors.empty() ? 0 : calibration.floors[i]);
    }
    std::ranges::copy(calibration.dark, &tables[sensor.dark]);
    std::ranges::copy(calibration.flat, &tables[sensor.flat]);
    std::copy_n(&constants.row_scales[s * plan.padded_actuators], plan.padded_actuators, &tables[sensor.row_scale]);
  }
  for (const Band& band : plan.bands) {
    const Sensor& sensor = system.sensors[band.sensor];
    if (uses_spot(sensor.centroider)) pack_spots(sensor, plan, band, parameters.sensors[band.sensor].spot, tables);
  }
}

}  // namespace tau0
