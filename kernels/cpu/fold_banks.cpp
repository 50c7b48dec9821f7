#include "kernels/cpu/fold_banks.hpp"

#include "rtc/model/predictor.hpp"

namespace tau0::cpu {
namespace {

/// Of the slopes. The modes must be projected while these are read out, which asks for many; but each change of a
/// modal gain multiplies them out again. Across a round pupil they take an eighth of the readout.
constexpr double folded_share = 0.11;

/// The last rows of a camera are folded whatever their share, since they make the tail.
std::uint32_t first_folded_band(const BandPlan& plan, bool is_linear) {
  auto first = static_cast<std::uint32_t>(plan.bands.size());
  const auto is_folded = [&](const Band& band) {
    if (plan.sensors[band.sensor].is_slow) return false;
    return plan.padded_columns - band.first_column <= folded_share * plan.padded_columns ||
           (&band == &plan.bands.back() && has_pixels(plan.sensors[band.sensor].type));
  };
  // Only its last pixel tells whether such a sensor counts.
  const auto may_be_lost = [](const SensorLayout& sensor) { return sensor.is_optional && !sensor.is_slow; };
  is_linear = is_linear && std::ranges::none_of(plan.sensors, may_be_lost);
  while (plan.projected && is_linear && first > 1 && is_folded(plan.bands[first - 1])) --first;
  // A compressed matrix takes all bands that arrive together as one.
  const auto arrival = [&](std::uint32_t band) { return std::pair(plan.bands[band].sensor, plan.bands[band].rows); };
  while (first < plan.bands.size() && arrival(first) == arrival(first - 1)) ++first;
  return first;
}

}  // namespace

FoldBanks::FoldBanks(const TableBanks& tables, const Routines& routines, const System& system)
    : tables_(tables),
      routines_(routines),
      first_band_(first_folded_band(tables.plan(), !system.has_filter_plugin())),
      first_column_(first_band_ < tables.plan().bands.size() ? tables.plan().bands[first_band_].first_column
                                                             : tables.plan().padded_columns),
      strip_(system.modes * strip_vectors * panel_rows * sizeof(float)) {}

void FoldBanks::take_matrix(std::uint32_t matrix_bank, const Matrix& matrix) {
  const BandPlan& plan = tables_.plan();
  if (first_column_ == plan.padded_columns) return;
  auto& [serial, values] = columns_.at(matrix_bank);
  serial = ++serial_;
  values.resize(std::size_t{plan.padded_columns - first_column_} * plan.outputs);
  std::vector<float> room(matrix.slopes());
  for (std::size_t k = 0; k < plan.outputs; ++k) {
    const std::span<const float> row = matrix.rows(k, room);
    for (std::size_t i = 0; i < row.size(); ++i) {
      if (plan.column_of_slope[i] < first_column_) continue;
      const std::size_t c = plan.column_of_slope[i] - first_column_;
      values[(c - c % band_alignment) * plan.outputs + k * band_alignment + c % band_alignment] = row[i];
    }
  }
}

std::uint32_t FoldBanks::provide(std::uint32_t matrix_bank, const System& system, const Parameters& parameters) {
  const std::uint32_t count = tables_.plan().padded_columns - first_column_;
  if (count == 0) return used_;
  const LastColumns& columns = columns_.at(matrix_bank);
  std::vector<float> gains = newest_gains(system, parameters);
  const std::uint32_t spare = used_ ^ 1U;
  for (const std::uint32_t bank : {used_, spare}) {
    if (folds_.at(bank).serial == columns.serial && folds_.at(bank).gains == gains) return bank;
  }
  Fold& fold = folds_.at(spare);
  fold.rows.allocate(count, system.actuator_count(), false, tables_.workers());
  for (unsigned w = 0; w < tables_.workers(); ++w) {
    RowsWork rows = tables_.matrices(matrix_bank).basis.work(w, gains, strip_.as<float>());
    rows.sums = reinterpret_cast<float*>(fold.rows.memory_of(w).data());
    routines_.fold_rows({rows, columns.values.data(), count, strip_.as<float>()});
  }
  fold.serial = columns.serial;
  fold.gains = std::move(gains);
  return spare;
}

}  // namespace tau0::cpu
