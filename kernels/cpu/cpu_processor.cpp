#include "kernels/cpu/cpu_processor.hpp"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include <algorithm>

#include "rtc/realtime/stages/background.hpp"

namespace tau0::cpu {
namespace {

constexpr std::uint32_t least_shared_subapertures = 48;  // Fewer take less time than a hand-off.

#if defined(__x86_64__)
bool is_zen5_or_later() noexcept {
  std::array<unsigned, 4> registers{};
  auto& [signature, b, c, d] = registers;
  __builtin_cpu_init();
  return __builtin_cpu_is("amd") && __get_cpuid(1, &signature, &b, &c, &d) != 0 &&
         (signature >> 8 & 0xfU) + (signature >> 20 & 0xffU) >= 0x1a;
}

const bool has_useful_non_temporal_hint = is_zen5_or_later();  // Once, since a hypervisor is slow to answer.
#endif

/// A matrix far larger than the cache would sweep all else out of it in each frame. Read with a non-temporal hint, it
/// leaves the calibration and the last bands' tiles there. Only from Zen 5 on: on Zen 3 that hint costs a tenth of the
/// bandwidth, and on Intel's cores it bypasses the hardware prefetcher.
std::uint32_t non_temporal_columns(const BandPlan& plan, unsigned threads, Precision entries) noexcept {
  constexpr std::size_t least_share_bytes = std::size_t{24} << 20;
  constexpr std::size_t kept_bytes = std::size_t{4} << 20;
  const std::size_t column_bytes = divide_up<std::size_t>(plan.padded_outputs, threads) * size_of(entries);
#if defined(__x86_64__)
  if (has_useful_non_temporal_hint && column_bytes * plan.padded_columns > least_share_bytes) {
    return plan.padded_columns - static_cast<std::uint32_t>(kept_bytes / column_bytes);
  }
#endif
  return 0;
}

}  // namespace

CpuProcessor::CpuProcessor(Wiring& wiring, const Setup& setup)
    : HostProcessor(wiring),
      pool_(setup.threads, setup.dedicated),
      setup_(setup),
      plan_(setup.tables.plan()),
      law_(setup.tables, setup.routines),
      workers_(setup.threads),
      columns_(plan_.padded_columns * sizeof(float)),
      fluxes_(plan_.padded_columns * sizeof(float)),
      filtered_(plan_.slow_columns * sizeof(float)),
      filter_past_(plan_.slow_columns * sensor_filter_rows * sizeof(float)),
      weights_(plan_.subaperture_pixel.size() * sizeof(float)),
      sums_(plan_.sensors.size() * plan_.padded_outputs * sizeof(float)),
      sensor_weights_(plan_.sensors.size()),
      backgrounds_(plan_.sensors.size()),
      terms_(plan_.sensors.size()),
      workspace_{.sensors = plan_.sensors,
                 .subaperture_pixel = plan_.subaperture_pixel.data(),
                 .column_of_slope = plan_.column_of_slope.data(),
                 .columns = columns_.as<float>(),
                 .fluxes = fluxes_.as<float>(),
                 .weights = weights_.as<float>(),
                 .layout = plan_.tables,
                 .backgrounds = backgrounds_.data(),
                 .slow_columns = plan_.slow_columns,
                 .filter_past = filter_past_.as<float>()},
      measure_plugins_(plan_.sensors.size()) {
  for (PluginInstance& plugin : setup.plugins) {
    const std::optional<std::size_t> sensor = plugin.sensor();
    (sensor ? measure_plugins_[*sensor] : filter_plugin_) = &plugin;
  }
  for (unsigned w = 0; w < setup.threads; ++w)
    workers_[w].outputs = PanelRange::part_of(plan_.outputs, w, setup.threads);
  if (law_.modes() == nullptr) return;
  for (std::uint32_t s = 0; s < plan_.sensors.size(); ++s) {
    if (is_normalised(plan_.sensors[s].type)) normalised_.push_back(s);
  }
  coefficients_ = Pages((normalised_.size() + 1) * plan_.outputs * sizeof(float));
  projections_ = Pages((normalised_.size() + 2) * plan_.actuator_law().padded_outputs * sizeof(float));
  for (std::size_t row = 0; row < normalised_.size() + 2; ++row)
    projected_terms_.push_back(law_.term_of(projection(row)));
}

void CpuProcessor::idle(Worker& worker) const noexcept {
  worker.prefetcher.step();
  if (!setup_.dedicated || worker.prefetcher.is_empty()) relax(setup_.dedicated);
}

// A frame sweeps the caches, so before the last band all is fetched that lies between its pixels and the command.
void CpuProcessor::prefetch_band(unsigned w, std::size_t index) noexcept {
  Worker& worker = workers_[w];
  worker.prefetcher.clear();
  if (index == plan_.bands.size()) return;
  const Band& band = plan_.bands[index];
  const StripBank* strips = matrix_->strips();
  const LawState* modes = law_.modes();
  const bool is_folded = index >= first_folded();
  const bool needs_matrix = !is_folded || filters_modes_in_tail();
  if (is_folded) worker.prefetcher.add(fold_->tile(w, band.first_column - setup_.folds.first_column(), band.columns));
  if (needs_matrix) worker.prefetcher.add(strips != nullptr ? strips->tile(index, w) : matrix_->tile(band, w));
  // The early projection has only the folded bands' readout, which is too short for a basis that has left the cache.
  if (index > 0 && !is_folded && first_folded() < band_count()) worker.prefetcher.keep_warm(law_.basis_of(w));
  if (index + 1 < plan_.bands.size()) return;

  if (strips != nullptr && needs_matrix) {
    worker.prefetcher.add(strips->sums(band.sensor));
    worker.prefetcher.add(strips->places().first(worker.outputs.end).subspan(worker.outputs.first));
  }
  const std::array own_term{SensorTerm{sums(band.sensor), tables() + plan_.sensors[band.sensor].row_scale}};
  const PanelRange actuators = law_.actuators().part(w);
  worker.prefetcher.add(std::span(next_command().data() + actuators.first, actuators.end - actuators.first));
  prefetch_law(w, law_.actuators(),
               modes != nullptr ? std::span<const SensorTerm>(projected_terms_).first(1) : own_term);
  if (modes != nullptr && filters_modes_in_tail()) prefetch_law(w, *modes, own_term);
  if (w == 0 && awaits_plugin()) filter_plugin_->prefetch(worker.prefetcher);
  const SensorLayout& sensor = plan_.sensors[band.sensor];
  const auto [pixel, end_pixel] = plan_.pixel_range(band);
  for (const std::size_t table : {sensor.dark, sensor.flat})
    worker.prefetcher.add(std::span(tables() + table + pixel, end_pixel - pixel));
  const float* floors = tables() + plan_.tables.floor;
  for (const float* row : {floors, static_cast<const float*>(workspace_.fluxes)})
    worker.prefetcher.add(std::span(row + band.first_column, band.subapertures));
  if (uses_spot(sensor.centroider)) worker.prefetcher.add(std::span(tables() + band.spots, spots_size(sensor, band)));
}

void CpuProcessor::prefetch_law(unsigned w, const LawState& state, std::span<const SensorTerm> terms) noexcept {
  const auto add = [&, own = state.part(w)](std::initializer_list<const float*> arrays) {
    for (const float* array : arrays) workers_[w].prefetcher.add(std::span(array + own.first, array + own.end));
  };
  const LawWork law = state.work(frame_);
  const TableLayout& at = law.layout;
  add({terms[0].sums, terms[0].row_scale, law.tables + at.bias, law.tables + at.base, law.lows(), law.highs(),
       law.steps(), law.state, law.state + at.stride, law.next_state, law.next_state + at.stride});
  const bool is_blended = law.header.filter == FilterKind::blended;
  if (is_blended) add({law.tables + at.is_replaced, law.tables + at.newest, law.row(HistoryRow::replacement)});
  if (law.header.filter == FilterKind::iir || is_blended)
    add({law.tables + at.gain, law.tables + at.direct, law.row(HistoryRow::polc_term),
         law.row(HistoryRow::newest_input)});
  if (law.header.filter != FilterKind::integrator) add({law.row(HistoryRow::past_terms)});
  if (law.header.is_modal || is_blended) add({law.row(HistoryRow::correction)});
  if (law.header.is_modal) add({law.row(HistoryRow::cut)});
  if (frame_.disturbance != nullptr && &state == &law_.actuators()) add({frame_.disturbance});
}

// Done between frames, so that a frame's first band finds all ready.
void CpuProcessor::clear() noexcept {
  frame_ = {};
  for (PluginInstance& plugin : setup_.plugins) plugin.end_frame();
  std::fill(sensor_weights_.begin(), sensor_weights_.end(), WeightSums{});
  pool_.run([&](unsigned w) {
    const PanelRange own = workers_[w].outputs;
    for (std::size_t s = 0; s < terms_.size(); ++s) {
      std::fill(sums(s) + own.first, sums(s) + own.end, 0.0F);
      if (matrix_->strips() != nullptr && s % pool_.size() == w) std::ranges::fill(matrix_->strips()->sums(s), 0.0F);
    }
    const PanelRange actuators = law_.actuators().part(w);
    for (std::size_t row = 0; row < projected_terms_.size(); ++row)
      std::fill(projection(row) + actuators.first, projection(row) + actuators.end, 0.0F);
    prefetch_band(w, 0);
  });
}

void CpuProcessor::adopt(std::uint32_t bank, const LoopParameters& parameters) noexcept {
  const bool is_first = matrix_ == nullptr;
  matrix_ = &setup_.matrices[parameters.matrix_bank];
  non_temporal_columns_ = non_temporal_columns(plan_, pool_.size(), matrix_->entries());
  fold_ = &setup_.folds.rows(bank);
  law_.adopt(bank, parameters);
  for (PluginInstance& plugin : setup_.plugins) plugin.adopt(bank);
  // A dry run, so that the first frame does not pay for cold caches and address translations.
  if (is_first) multiply(0, band_count());
  clear();
}

void CpuProcessor::measure(std::uint32_t frame, std::uint32_t first, std::uint32_t end) noexcept {
  frame_number_ = frame;
  for (std::uint32_t s = 0; s < plan_.sensors.size(); ++s) {
    const SensorLayout& sensor = plan_.sensors[s];
    if (sensor.needs_background(first, end) && !inputs().is_absent(s))
      backgrounds_[s] = background_part(sensor, pixels(s, frame), tables(), 0, 1);
  }
  const auto bands = std::span(plan_.bands).subspan(first, end - first);
  const bool is_shared = bands.size() > 1 || bands[0].subapertures >= least_shared_subapertures;
  const unsigned workers = is_shared ? pool_.size() : 1;
  const auto measure_part = [&](unsigned w) {
    for (const Band& band : bands) {
      if (inputs().is_absent(band.sensor)) continue;
      const BandWork work = workspace_.band_work(band, pixels(band.sensor, frame), tables());
      if (PluginInstance* plugin = measure_plugins_[band.sensor]) {
        if (w == 0) plugin->measure(frame, band, work);
        continue;
      }
      const std::uint32_t groups = divide_up(band.subapertures, band_alignment);
      setup_.routines.measure(work, part_begin(groups, w, workers) * band_alignment,
                              std::min(part_begin(groups, w + 1, workers) * band_alignment, band.subapertures));
    }
  };
  is_shared ? pool_.run(measure_part) : measure_part(0);
  for (const Band& band : bands) {
    sensor_weights_[band.sensor].add(setup_.routines.sum(workspace_.weights + band.first_subaperture,
                                                         round_up(band.subapertures, band_alignment),
                                                         workspace_.light_cap(band, tables())));
    if (plan_.sensors[band.sensor].filter != 0) {
      filter_band(workspace_, tables(), inputs(), band, workspace_.columns + band.first_column,
                  filtered_.as<float>() + band.first_column, 0, 1);
    }
  }
}

void CpuProcessor::multiply_dense(unsigned w, std::span<const Band> bands) const noexcept {
  const PanelRange own = workers_[w].outputs;
  for (const Band& band : bands) {
    setup_.routines.multiply({.panels = matrix_->tile(band, w).data(),
                              .panel_count = (own.end - own.first) / panel_rows,
                              .columns = band.columns,
                              .slopes = columns_of(band) + band.first_column,
                              .sums = sums(band.sensor) + own.first,
                              .precision = matrix_->entries(),
                              .is_non_temporal = band.first_column < non_temporal_columns_});
  }
}

// A band at a time, so that the order of the sums does not depend on how many bands have come together.
void CpuProcessor::multiply_low_rank(const StripBank& strips, std::uint32_t first, std::uint32_t end) noexcept {
  for (std::uint32_t band = first; band < end; ++band) {
    for (const Pass pass : {Pass::from_slopes, Pass::from_coefficients})
      pool_.run([&](unsigned w) {
        setup_.routines.multiply_strips(strips.work(band, pass, w, columns_of(plan_.bands[band])));
      });
  }
}

void CpuProcessor::restore_order(const StripBank& strips, PanelRange own) const noexcept {
  const std::uint32_t* places = strips.places().data();
  for (std::size_t s = 0; s < terms_.size(); ++s) {
    const float* from = strips.sums(s).data();
    float* __restrict to = sums(s);
    for (std::size_t a = own.first, end = std::min(own.end, plan_.outputs); a < end; ++a) to[a] = from[places[a]];
  }
}

void CpuProcessor::reconstruct(std::uint32_t first, std::uint32_t end) noexcept {
  if (first >= end) return;
  if (const StripBank* strips = matrix_->strips()) return multiply_low_rank(*strips, first, end);
  pool_.run([&](unsigned w) { multiply_dense(w, std::span(plan_.bands).subspan(first, end - first)); });
}

void CpuProcessor::multiply(std::uint32_t first, std::uint32_t end) noexcept {
  const LawState* modes = law_.modes();
  modes != nullptr ? multiply_modal(*modes, first, end) : multiply_zonal(first, end);
  if (end + 1 == plan_.bands.size()) prefetch_sinks();
}

void CpuProcessor::multiply_zonal(std::uint32_t first, std::uint32_t end) noexcept {
  // A frame's last multiply goes straight on to the control law, which saves a hand-off. That writes only a free entry
  // and the spare state, so it does no harm if the frame is given up. So the law also runs one band early, for nothing:
  // that halves its time in the tail, which no prefetch does.
  const bool runs_law = end + 1 >= plan_.bands.size();
  if (runs_law) weigh_sensors();
  const StripBank* strips = matrix_->strips();
  if (strips != nullptr) multiply_low_rank(*strips, first, end);
  pool_.run([&](unsigned w) {
    Worker& worker = workers_[w];
    if (strips == nullptr) multiply_dense(w, std::span(plan_.bands).subspan(first, end - first));
    if (strips != nullptr && runs_law) restore_order(*strips, worker.outputs);
    if (end == band_count() && awaits_plugin()) {
      law_.actuators().find_correction(terms_, w);
    } else if (runs_law && verdict_.outcome == Outcome::sent) {
      worker.is_finite = law_.actuators().propose(terms_, frame_, next_command().data(), w);
    }
    prefetch_band(w, end);
  });
}

void CpuProcessor::weigh_sensors() noexcept {
  const SensorSums light = sensor_sums();
  verdict_ = light.check();
  for (std::size_t s = 0; s < terms_.size(); ++s) {
    const SensorLayout& sensor = plan_.sensors[s];
    terms_[s] = {sums(s), tables() + sensor.row_scale, light.factor(s),
                 sensor.bias != 0 ? tables() + sensor.bias : nullptr, light.share(s)};
    if (measure_plugins_[s] != nullptr && measure_plugins_[s]->has_failed())
      verdict_ = {Outcome::held_plugin, static_cast<std::uint8_t>(s)};
  }
}

// Only here is a frame sure to be whole, and seen once.
void CpuProcessor::filter_by_plugin() noexcept {
  if (const std::span<float> slopes = filter_plugin_->slopes_and_fluxes(); !slopes.empty())
    export_slopes(workspace_, sensor_sums(), slopes.data(), 0, 1);
  filter_plugin_->filter(frame_number_, law_.outputs().work(frame_));
  if (filter_plugin_->has_failed()) {
    verdict_ = {Outcome::held_plugin};
  } else if (const LawState* modes = law_.modes()) {
    filter_modes();
    pool_.run([&](unsigned w) { propose_modal(*modes, w); });
  } else {
    pool_.run([&](unsigned w) {
      workers_[w].is_finite = law_.actuators().propose(terms_, frame_, next_command().data(), w);
    });
  }
}

Verdict CpuProcessor::control(std::uint64_t /*entry*/) noexcept {
  if (verdict_.outcome == Outcome::sent && awaits_plugin()) filter_by_plugin();
  if (verdict_.outcome != Outcome::sent) return verdict_;
  if (!std::ranges::all_of(workers_, &Worker::is_finite)) return {Outcome::held_non_finite};
  law_.actuators().commit();
  return verdict_;
}

void CpuProcessor::write_slopes(std::uint64_t entry) noexcept {
  export_slopes(workspace_, sensor_sums(), commands().slopes(entry).data(), 0, 1);
  advance_sensor_filters(workspace_, sensor_sums(), 0, 1);
  if (law_.modes() != nullptr) finish_modes(entry);
  law_.export_residuals(commands().residuals(entry));
  if (awaits_plugin()) filter_plugin_->advance(law_.outputs().state().data());
  clear();
}

void CpuProcessor::update_history(HistoryUpdate update) noexcept {
  for (std::uint32_t phase = 0; phase < phases_of(update); ++phase)
    pool_.run([&](unsigned w) { law_.update_history(static_cast<HistoryPhase>(phase), update, w); });
}

}  // namespace tau0::cpu
