// A frame of the CPU engine with modal control. The bands before the fold go into the modes, which are then projected
// as far as they are known; the folded bands add the rest straight to the actuators. So the tail has no product with
// the basis, but for the modes that a limit cuts. Real-time.
#include "kernels/cpu/cpu_processor.hpp"

namespace tau0::cpu {

// The fold has the predictor's gains, which hold only once that has faded in.
std::uint32_t CpuProcessor::first_folded() const noexcept {
  const bool is_fading = struct_at<TableHeader>(tables(), plan_.tables.header).predicts && frame_.replaced_share < 1;
  return law_.is_closed() && !is_fading ? setup_.folds.first_band() : band_count();
}

// Otherwise the command does not need them, and they are worked out after it has left.
bool CpuProcessor::filters_modes_in_tail() const noexcept {
  return law_.is_closed() &&
         (first_folded() == band_count() || struct_at<TableHeader>(tables(), plan_.tables.header).has_limits);
}

float* CpuProcessor::projection(std::size_t row) const noexcept {
  return projections_.as<float>() + row * plan_.actuator_law().padded_outputs;
}

void CpuProcessor::filter_modes() noexcept {
  pool_.run([&](unsigned w) {
    if (const StripBank* strips = matrix_->strips()) restore_order(*strips, workers_[w].outputs);
    workers_[w].are_modes_finite = law_.filter_modes(terms_, frame_, w);
  });
}

// A normalised sensor's flux is not known yet, so its part is projected apart, and gets its factor in the tail.
void CpuProcessor::project_early(const LawState& modes) noexcept {
  weigh_sensors();
  for (const std::uint32_t s : normalised_) terms_[s].factor = 0;
  filter_modes();
  const std::size_t count = plan_.outputs;
  auto* coefficients = coefficients_.as<float>();
  std::ranges::transform(modes.proposed(), modes.row(HistoryRow::cut), coefficients, std::minus());
  const float* gains = tables() + plan_.tables.fold_gain;
  for (std::size_t n = 0; n < normalised_.size(); ++n) {
    const SensorTerm& term = terms_[normalised_[n]];
    for (std::size_t k = 0; k < count; ++k)
      coefficients[(n + 1) * count + k] = term.sums[k] * term.row_scale[k] * gains[k];
  }
  pool_.run([&](unsigned w) {
    constexpr std::size_t cached_modes = 32;  // So that the basis comes from afar only once.
    const std::size_t step = normalised_.empty() ? count : cached_modes;
    for (std::size_t k = 0; k < count; k += step) {
      for (std::size_t n = 0; n <= normalised_.size(); ++n)
        law_.add_projection({coefficients + n * count + k, std::min(step, count - k)}, k, projection(n), w);
    }
  });
}

void CpuProcessor::add_folded(const Band& band, float gain, unsigned worker) const noexcept {
  const auto place = std::ranges::find(normalised_, band.sensor);
  const bool is_apart = place != normalised_.end();
  float* sums = projection(is_apart ? static_cast<std::size_t>(place - normalised_.begin()) + 1 : 0);
  const float sensor_gain = struct_at<SensorScalars>(tables(), plan_.sensors[band.sensor].scalars).gain;
  setup_.routines.add_rows(fold_->work(worker, {workspace_.columns + band.first_column, band.columns}, sums,
                                       band.first_column - setup_.folds.first_column(),
                                       (is_apart ? 1 : gain) * sensor_gain));
}

void CpuProcessor::multiply_modal(const LawState& modes, std::uint32_t first, std::uint32_t end) noexcept {
  const std::uint32_t folded = first_folded();
  const bool is_folded = folded < band_count();
  const bool needs_modes = filters_modes_in_tail();
  reconstruct(first, std::min(end, folded));
  if (is_folded && first < folded && end >= folded) project_early(modes);
  first = std::max(first, folded);
  if (needs_modes) reconstruct(first, end);

  // As in a zonal frame, the law runs one band early too; but not if it would project all modes.
  const bool is_due = end + (is_folded || !needs_modes ? 1 : 0) >= band_count();
  if (is_due) weigh_sensors();
  const bool runs_law = is_due && verdict_.outcome == Outcome::sent;
  if (runs_law && needs_modes) filter_modes();
  const float gain = loop_gain(struct_at<TableHeader>(tables(), plan_.tables.header), frame_);
  for (std::size_t n = 0; n < normalised_.size(); ++n)
    projected_terms_[n + 1].factor = is_folded ? gain * terms_[normalised_[n]].factor : 0;
  pool_.run([&](unsigned w) {
    for (std::uint32_t band = first; band < end; ++band) add_folded(plan_.bands[band], gain, w);
    if (runs_law && !awaits_plugin()) propose_modal(modes, w);
    prefetch_band(w, end);
  });
}

void CpuProcessor::propose_modal(const LawState& modes, unsigned worker) noexcept {
  const bool needs_modes = filters_modes_in_tail();
  const auto terms = std::span(projected_terms_).first(projected_terms_.size() - (needs_modes ? 0 : 1));
  if (needs_modes) {
    law_.project(first_folded() < band_count() ? modes.row(HistoryRow::cut) : modes.proposed(),
                 projection(terms.size() - 1), worker);
  }
  Worker& own = workers_[worker];
  own.is_finite =
      law_.actuators().propose(terms, frame_, next_command().data(), worker) && (!needs_modes || own.are_modes_finite);
}

void CpuProcessor::finish_modes(std::uint64_t entry) noexcept {
  if (!filters_modes_in_tail()) {
    reconstruct(first_folded(), band_count());
    filter_modes();
  }
  // A residual can overflow where a gain of 0 has kept it out of the command.
  if (std::ranges::all_of(workers_, &Worker::are_modes_finite)) law_.commit_modes();
  pool_.run([&](unsigned w) { law_.feed_back(w); });
  law_.export_coefficients(commands().coefficients(entry));
}

}  // namespace tau0::cpu
