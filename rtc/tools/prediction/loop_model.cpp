#include "rtc/tools/prediction/loop_model.hpp"

#include <cfloat>
#include <cmath>

#include "rtc/base/error.hpp"
#include "rtc/base/ranges.hpp"
#include "rtc/model/output_laws.hpp"
#include "rtc/model/packed/piston.hpp"
#include "rtc/tools/analysis/modal_accumulator.hpp"

namespace tau0::prediction {
namespace {

using algebra::Dense;

constexpr double least_undone_gain = 0.1;  // A mode that the matrix damps by more is mostly noise and aliasing.
constexpr double leak_after_filter = 0.01;

void check_loop(const analysis::Loop& loop) {
  if (loop.system.has_filter_plugin())
    throw InputError("a plug-in has the filter's place, so there can be no predictor");
  if (loop.parameters->pseudo_open_loop.interaction)
    throw InputError("the loop has pseudo open-loop control, but a predictor works beside an integrator");
  if (loop.delay_frames.front() > history_depth) throw InputError("a predictor allows for a delay of up to 8 frames");
  if (std::ranges::min(loop.delay_frames) != std::ranges::max(loop.delay_frames))
    throw InputError("the mirrors differ in their delays, but a predictor has one", "give --delay FRAMES");
}

Series packed_matrix(const System& system, const Matrix& matrix) {
  Series rows{matrix.slopes(), std::vector<float>(matrix.outputs() * matrix.slopes())};
  System without_sensors = system;  // Another controller's have no pixels to cut into bands.
  without_sensors.sensors.clear();
  const auto given = PistonRemover(BandPlan(without_sensors, {}), matrix).rows(0, rows.values);
  if (given.data() != rows.values.data()) std::ranges::copy(given, rows.values.begin());
  return rows;
}

/// I + (CᵀC + ε²)⁻¹·Cᵀ·(I − C), which leaves the range of any projector as it is. It is worked out in these units.
Dense target_of(Dense coupling, std::span<const double> units) {
  const auto rescale = [&](Dense& square, double power) {
    for (std::size_t i = 0; i < square.values.size(); ++i) {
      const double ratio = units[i / square.rows] / units[i % square.rows];
      if (ratio != 1 && ratio > 0 && std::isfinite(ratio)) square.values[i] *= power > 0 ? ratio : 1 / ratio;
    }
  };
  rescale(coupling, 1);
  Dense squares = gram(coupling);
  for (std::size_t i = 0; i < squares.rows; ++i) squares(i, i) += least_undone_gain * least_undone_gain;
  Dense inverse = coupling;
  if (!divide_by_positive(inverse, std::move(squares))) throw InputError("the matrix or the interaction is not finite");
  Dense missing = algebra::identity(coupling.rows);
  std::ranges::transform(missing.values, coupling.values, missing.values.begin(), std::minus());
  Dense target = algebra::identity(coupling.rows);
  add_product(target, transposed(inverse), missing);
  rescale(target, -1);
  return target;
}

/// Neighbours move the same slopes, and a few steps from neighbour to neighbour reach those further off. That needs no
/// grid, and works across mirrors.
Dense nearness_of(const Series& interaction) {
  Dense powers = interaction.dense(0, interaction.frames());
  std::vector<double> sums(powers.columns, DBL_MIN);
  for (std::size_t i = 0; i < powers.values.size(); ++i) sums[i % sums.size()] += powers.values[i] *= powers.values[i];
  for (std::size_t i = 0; i < powers.values.size(); ++i) powers.values[i] /= sums[i % sums.size()];
  Dense overlap = gram(powers);
  for (int squarings = 0; squarings < 2; ++squarings) overlap = gram(overlap);
  Dense nearness = overlap;
  for (std::size_t i = 0; i < overlap.values.size(); ++i)
    nearness.values[i] /= std::sqrt(overlap(i % sums.size(), i % sums.size()) + DBL_MIN);
  return nearness;
}

/// For each actuator, the rms of the slopes that one of its mirror's gives.
std::vector<double> mirror_units(const System& system, const Series& interaction) {
  std::vector<double> units(system.actuator_count());
  for (std::size_t i = 0; i < interaction.values.size(); ++i)
    units[i % units.size()] += std::pow(interaction.values[i], 2);
  for (std::size_t m = 0; m < system.mirrors.size(); ++m) {
    const std::span<double> own = system.part_of(m, std::span(units));
    std::ranges::fill(own, std::sqrt(std::reduce(own.begin(), own.end()) / static_cast<double>(own.size())));
  }
  return units;
}

}  // namespace

LoopModel::LoopModel(const analysis::Loop& loop)
    : rate_hz(loop.system.rate_hz),
      delay_frames(loop.delay_frames.front()),
      is_modal(loop.system.modes > 0),
      matrix(packed_matrix(loop.system, *loop.parameters->matrix)),
      gain(loop.parameters->gain),
      leak(loop.parameters->leak),
      system_(loop.system),
      basis_(loop.parameters->modal.basis) {
  check_loop(loop);
  const System& system = loop.system;
  const analysis::Modes modes = analysis::ModalAccumulator(loop).modes();
  is_in_nm = modes.is_in_nm;
  const Series interaction{system.actuator_count(), loop.interaction};
  const Dense responses = interaction.times(modes.shapes);
  std::vector<double> slope_powers(modes.count());
  for (std::size_t i = 0; i < responses.values.size(); ++i)
    slope_powers[i % modes.count()] += responses.values[i] * responses.values[i] / static_cast<double>(responses.rows);

  for (std::size_t m = 0; m < system.mirrors.size(); ++m)
    has_filter = has_filter || (!system.mirrors[m].offloaded_mirror && !loop.parameters->law(m).is_integrator());
  if (has_filter) leak = std::max(leak, leak_after_filter);
  gains = modes.relative_gains;
  retentions.assign(modes.count(), 1 - leak);
  const Dense rows = matrix.dense(0, matrix.frames());
  std::vector<double> units;
  noise = product(rows, transposed(rows));
  if (is_modal) {
    coupling = product(rows, responses);
    shapes = state_to_modes = Dense(modes.count(), modes.count());
    const std::vector<OutputLaw> laws = output_laws(system, *loop.parameters);
    for (std::size_t k = 0; k < modes.count(); ++k) {
      shapes(k, k) = 1 / (state_to_modes(k, k) = modes.per_coefficient[k]);
      for (std::size_t i = 0; i < modes.count(); ++i) coupling(i, k) *= modes.per_coefficient[k];
      units.push_back(std::sqrt(slope_powers[k]) * modes.per_coefficient[k]);
      gains[k] *= laws[k].gain;
      retentions[k] *= laws[k].retention;
    }
  } else {
    coupling = product(rows, interaction.dense(0, interaction.frames()));
    units = mirror_units(system, interaction);
    nearness = nearness_of(interaction);
    shapes = modes.shapes;
    state_to_modes = modes.duals;
  }
  if (!(std::ranges::max(gains) > 0))
    throw InputError("each mode is open or has a gain of 0", "close a block or a mirror");
  for (std::size_t k = 0; k < modes.count(); ++k)
    weights.push_back(gains[k] > 0 ? std::pow(slope_powers[k], is_in_nm ? 0 : 1) : 0);
  to_target = target_of(coupling, units);
  signal_to_modes = product(state_to_modes, to_target);
}

bool LoopModel::has_matrices_of(const Parameters& set) const {
  return (!basis_ || *basis_ == *set.modal.basis) && packed_matrix(system_, *set.matrix).values == matrix.values;
}

// With an optical gain, the engine has R·D·u − R·s / gain.
std::pair<Series, Series> LoopModel::signals_of(const analysis::Block& block) const {
  const auto rows = algebra::View<float>(matrix.values, matrix.width).transposed();
  Series signal{outputs(), std::vector<float>(block.frames * outputs())};
  Series residual = signal;
  algebra::add_product(signal.values, {block.open_slopes, matrix.width}, rows, -1);
  algebra::add_product(residual.values, {block.slopes, matrix.width}, rows);
  const std::vector<float>& optical_gain = block.parameters->modal.optical_gain;
  for (std::size_t i = 0; !optical_gain.empty() && i < signal.values.size(); ++i) {
    const float measured = std::exchange(residual.values[i], residual.values[i] / optical_gain[i % outputs()]);
    signal.values[i] += measured - residual.values[i];
  }
  return {std::move(signal), std::move(residual)};
}

double LoopModel::total(std::span<const double> variances) const noexcept {
  return algebra::dot(variances, weights);
}

}  // namespace tau0::prediction
