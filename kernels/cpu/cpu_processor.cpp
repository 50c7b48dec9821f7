#include "kernels/cpu/cpu_processor.hpp"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include <algorithm>
#include <utility>

#include "kernels/cpu/one_hand.hpp"
#include "rtc/realtime/stages/filter_history.hpp"

namespace tau0::cpu {
namespace {

constexpr std::uint32_t least_shared_subapertures = 48;  // Fewer take less time than a hand-off.

#if defined(__x86_64__)
bool is_zen5_or_later() noexcept {
  std::array<unsigned, 4> registers{};
  auto& [signature, b, c, d] = registers;
  return __builtin_cpu_is("amd") && __get_cpuid(1, &signature, &b, &c, &d) != 0 &&
         (signature >> 8 & 0xfU) + (signature >> 20 & 0xffU) >= 0x1a;
}
#endif

/// A matrix far larger than the cache would sweep all else out of it in each frame. Read in passing, it leaves the
/// calibration and the last bands' tiles there. Only from Zen 5 on: on Zen 3 that hint costs a tenth of the bandwidth,
/// and on Intel's cores it bypasses the hardware prefetcher.
std::uint32_t columns_read_in_passing(const CpuProcessor::Setup& setup) noexcept {
  constexpr std::size_t least_share_bytes = std::size_t{24} << 20;
  constexpr std::size_t kept_bytes = std::size_t{4} << 20;
  const std::size_t column_bytes =
      divide_up<std::size_t>(setup.plan.padded_actuators, setup.threads) * size_of(setup.precision);
#if defined(__x86_64__)
  if (is_zen5_or_later() && column_bytes * setup.plan.padded_columns > least_share_bytes) {
    return setup.plan.padded_columns - static_cast<std::uint32_t>(kept_bytes / column_bytes);
  }
#endif
  return 0;
}

Pages floats(std::size_t count) {
  return Pages(count * sizeof(float));
}

}  // namespace

CpuProcessor::CpuProcessor(Wiring& wiring, const Setup& setup)
    : HostProcessor(wiring),
      team_(setup.threads, setup.dedicated),
      setup_(setup),
      members_(setup.threads),
      columns_(floats(setup.plan.padded_columns)),
      weights_(floats(setup.plan.subaperture_pixel.size())),
      sums_(floats(setup.plan.sensors.size() * setup.plan.padded_actuators)),
      past_(floats(setup.plan.tables.of(Past::rows))),
      states_{floats(2 * setup.plan.tables.memory_stride), floats(2 * setup.plan.tables.memory_stride)},
      sensor_weights_(setup.plan.sensors.size()),
      terms_(setup.plan.sensors.size()),
      workspace_{.sensors = setup.plan.sensors,
                 .subaperture_pixel = setup.plan.subaperture_pixel.data(),
                 .column_of_slope = setup.plan.column_of_slope.data(),
                 .columns = columns_.as<float>(),
                 .weights = weights_.as<float>(),
                 .at = setup.plan.tables,
                 .mirrors = setup.plan.mirrors,
                 .past = past_.as<float>()},
      passing_columns_(columns_read_in_passing(setup)) {
  const std::uint32_t panels = setup.plan.padded_actuators / panel_rows;
  for (unsigned m = 0; m < setup.threads; ++m) {
    members_[m].first_panel = part_begin(panels, m, setup.threads);
    members_[m].end_panel = part_begin(panels, m + 1, setup.threads);
  }
}

void CpuProcessor::idle(Member& member) const noexcept {
  member.prefetcher.step();
  if (!setup_.dedicated || member.prefetcher.is_empty()) relax(setup_.dedicated);
}

// A frame sweeps the caches, so before the last band all is fetched that lies between its pixels and the command.
void CpuProcessor::expect(unsigned m, std::size_t index) noexcept {
  Member& member = members_[m];
  member.prefetcher.clear();
  if (index == setup_.plan.bands.size()) return;
  const Band& band = setup_.plan.bands[index];
  member.prefetcher.add(matrix_->tile(band, m));
  if (index + 1 < setup_.plan.bands.size()) return;

  const SensorLayout& sensor = workspace_.sensors[band.sensor];
  const std::size_t first = std::size_t{member.first_panel} * panel_rows;
  const std::size_t count = std::size_t{member.end_panel} * panel_rows - first;
  for (const float* array : std::initializer_list<const float*>{
           sums(band.sensor), tables_ + workspace_.at.bias, tables_ + workspace_.at.base, tables_ + workspace_.at.limit,
           tables_ + workspace_.at.step, tables_ + sensor.row_scale, next_command().data()}) {
    member.prefetcher.add(std::span(array + first, count));
  }
  for (const Pages& memory : states_) {
    member.prefetcher.add(std::span(memory.as<const float>() + first, count));
    member.prefetcher.add(std::span(memory.as<const float>() + workspace_.at.memory_stride + first, count));
  }
  if (tables_[TableLayout::has_history] != 0) {
    member.prefetcher.add(std::span(tables_ + workspace_.at.direct + first, count));
    for (const Past row : {Past::lead, Past::carry, Past::newest})
      member.prefetcher.add(std::span(workspace_.past + workspace_.at.of(row) + first, count));
  }
  if (cue_.disturbance != nullptr) member.prefetcher.add(std::span(cue_.disturbance + first, count));
  const std::size_t pixel = workspace_.subaperture_pixel[band.first_subaperture];
  const std::size_t pixels = std::size_t{band.rows} * sensor.width - pixel;
  for (const std::size_t table : {sensor.dark, sensor.flat})
    member.prefetcher.add(std::span(tables_ + table + pixel, pixels));
  if (uses_spot(sensor.centroider))
    member.prefetcher.add(
        std::span(tables_ + band.spots, spot_at(round_up(band.subapertures, band_alignment), sensor.window)));
}

// Done between frames, so that a frame's first band finds all in readiness.
void CpuProcessor::clear() noexcept {
  cue_ = {};
  std::fill(sensor_weights_.begin(), sensor_weights_.end(), 0.0F);
  team_.run([&](unsigned m) {
    const Member& member = members_[m];
    for (std::size_t s = 0; s < terms_.size(); ++s) {
      std::fill(sums(s) + std::size_t{member.first_panel} * panel_rows,
                sums(s) + std::size_t{member.end_panel} * panel_rows, 0.0F);
    }
    expect(m, 0);
  });
}

void CpuProcessor::adopt(std::uint32_t bank, const LoopParameters& loop_parameters) noexcept {
  const bool is_first = tables_ == nullptr;
  tables_ = setup_.banks.tables[bank].as<float>();
  matrix_ = &setup_.banks.matrices[loop_parameters.matrix_bank];
  product_ = loop_parameters.is_pseudo_open ? matrix_->product() : nullptr;
  if (loop_parameters.resumes)
    std::copy_n(tables_ + workspace_.at.resumed, 2 * workspace_.at.memory_stride, states_[0].as<float>());
  if (loop_parameters.clears_state()) std::fill_n(states_[0].as<float>(), setup_.plan.actuators, 0.0F);
  // A dry run, so that the first frame does not pay for cold caches and address translations.
  if (is_first) multiply(0, static_cast<std::uint32_t>(setup_.plan.bands.size()));
  clear();
}

void CpuProcessor::measure(std::uint32_t frame, std::uint32_t first, std::uint32_t end) noexcept {
  const auto bands = std::span(setup_.plan.bands).subspan(first, end - first);
  const bool is_shared = bands.size() > 1 || bands[0].subapertures >= least_shared_subapertures;
  const unsigned members = is_shared ? team_.size() : 1;
  const auto measure_part = [&](unsigned m) {
    for (const Band& band : bands) {
      const std::uint32_t groups = divide_up(band.subapertures, band_alignment);
      setup_.routines.measure(workspace_.work_for(band, pixels(band.sensor, frame), tables_),
                              part_begin(groups, m, members) * band_alignment,
                              std::min(part_begin(groups, m + 1, members) * band_alignment, band.subapertures));
    }
  };
  is_shared ? team_.run(measure_part) : measure_part(0);
  for (const Band& band : bands) {
    sensor_weights_[band.sensor] +=
        setup_.routines.sum(workspace_.weights + band.first_subaperture, round_up(band.subapertures, band_alignment));
  }
}

void CpuProcessor::multiply(std::uint32_t first, std::uint32_t end) noexcept {
  const auto routine = setup_.precision == Precision::f32 ? setup_.routines.multiply_f32 : setup_.routines.multiply_f16;
  // A frame's last multiply goes straight on to the control law, which saves a hand-off. That writes only a free entry
  // and the spare state, so it does no harm if the frame is given up.
  const bool is_last = end == setup_.plan.bands.size();
  if (is_last) weigh_sensors();
  team_.run([&](unsigned m) {
    Member& member = members_[m];
    for (const Band& band : std::span(setup_.plan.bands).subspan(first, end - first)) {
      routine({.panels = matrix_->tile(band, m).data(),
               .panel_count = member.end_panel - member.first_panel,
               .columns = band.columns,
               .slopes = workspace_.columns + band.first_column,
               .sums = sums(band.sensor) + std::size_t{member.first_panel} * panel_rows,
               .is_read_in_passing = band.first_column < passing_columns_});
    }
    if (is_last && verdict_.outcome == Outcome::sent) propose(member);
    expect(m, end);
  });
}

void CpuProcessor::weigh_sensors() noexcept {
  verdict_ = judge(workspace_.sensors, sensor_weights_.data(), tables_);
  for (std::size_t s = 0; s < terms_.size(); ++s) {
    const SensorLayout& sensor = workspace_.sensors[s];
    terms_[s] = {sums(s), tables_ + sensor.row_scale, flux_factor(sensor, sensor_weights_[s], tables_)};
  }
}

void CpuProcessor::propose(Member& member) noexcept {
  member.is_finite = setup_.routines.control({.terms = terms_.data(),
                                              .sensors = terms_.size(),
                                              .tables = tables_,
                                              .at = &workspace_.at,
                                              .cue = cue_,
                                              .state = states_[0].as<float>(),
                                              .next_state = states_[1].as<float>(),
                                              .command = next_command().data(),
                                              .past = workspace_.past,
                                              .first = member.first_panel * panel_rows,
                                              .end = member.end_panel * panel_rows});
}

Verdict CpuProcessor::control(std::uint64_t /*entry*/) noexcept {
  if (verdict_.outcome != Outcome::sent) return verdict_;
  if (!std::all_of(members_.begin(), members_.end(), [](const Member& member) { return member.is_finite; })) {
    return {Outcome::held_non_finite};
  }
  std::swap(states_[0], states_[1]);
  return verdict_;
}

void CpuProcessor::describe(std::uint64_t entry) noexcept {
  const std::span<float> slopes = commands().slopes(entry);
  for (std::size_t s = 0; s < terms_.size(); ++s) {
    const SensorLayout sensor = workspace_.sensors[s];
    const float factor = terms_[s].flux_factor;
    for (std::uint32_t i = sensor.first_slope; i < sensor.first_slope + sensor.slopes; ++i) {
      slopes[i] = workspace_.slope(i, sensor, factor, tables_);
    }
  }
  clear();
}

void CpuProcessor::update_history(HistoryUpdate how) noexcept {
  for (const Phase phase : {Phase::recall, Phase::multiply, Phase::level}) {
    team_.run([&](unsigned m) {
      FilterHistory<OneHand>{.hands = {setup_.routines.dot},
                             .workspace = workspace_,
                             .tables = tables_,
                             .product = product_,
                             .state = states_[0].as<float>(),
                             .first = members_[m].first_panel * panel_rows,
                             .end = members_[m].end_panel * panel_rows}
          .run(phase, how);
    });
  }
}

}  // namespace tau0::cpu
