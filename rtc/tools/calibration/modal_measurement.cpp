#include "rtc/tools/calibration/modal_measurement.hpp"

#include <cmath>

#include "rtc/base/memory_check.hpp"
#include "rtc/base/ranges.hpp"
#include "rtc/tools/reconstruction/drawing.hpp"
#include "rtc/tools/reconstruction/inputs.hpp"
#include "rtc/tools/reconstruction/modal_inversion.hpp"

namespace tau0::calibration {
namespace {

using algebra::Dense;

/// A mode that the sensors hardly see, such as waffle, gets at most this many times the amplitude of a well-seen one.
/// More would spend the stroke and the linear range on it.
constexpr double most_boost = 4;

/// A row for each column.
Dense columns_of(const MeasuredInteraction& measured) {
  Dense columns(measured.columns, measured.slopes);
  for (std::size_t i = 0; i < measured.values.size(); ++i)
    columns(i % measured.columns, i / measured.columns) = measured.values[i];
  return columns;
}

/// With these, every mode makes slopes of about the same size.
std::vector<double> expected_responses(const reconstruction::ControlBasis& basis, const Dense& modes,
                                       const Dense& zonal) {
  const Dense slopes = algebra::product(modes, zonal);
  std::vector<double> responses = best_responses(basis, modes, slopes);
  for (std::size_t k = 0; k < modes.rows; ++k) {
    responses[k] = std::max(responses[k] / most_boost, std::sqrt(algebra::dot(slopes.row(k), slopes.row(k))));
    if (responses[k] == 0) responses[k] = 1;
  }
  return responses;
}

/// D += (S − D·B)·B⁺, all transposed. Shapes that are orthogonal to the modes keep their slopes.
void merge(Dense& zonal, const Dense& modes, Dense slopes) {
  algebra::add_product(slopes, modes, zonal, -1);
  Dense inverse = transpose(modes);
  if (!algebra::divide_by_positive(inverse, algebra::gram(inverse))) throw Error("the basis could not be inverted");
  algebra::add_product(zonal, inverse, slopes);
}

}  // namespace

reconstruction::Reconstructor measure_and_invert_modes(PokeSequencer& sequencer, std::span<const Delay> delays,
                                                       InteractionPlan plan, const reconstruction::Settings& settings,
                                                       MeasuredInteraction& zonal) {
  if (!settings.control_basis) throw Error("there is no basis to measure in");
  const reconstruction::ControlBasis& basis = *settings.control_basis;
  require_memory(6.0 * sizeof(double) * static_cast<double>(zonal.values.size()), "the modes' interaction matrix",
                 "calibrate from another machine, with --at");
  sequencer.loop().listener().progress("making the modes", 0, 0);
  std::vector<std::size_t> inactive = indices_below(zonal.columns);
  std::erase_if(inactive, [&](std::size_t a) { return sequencer.loop().stroke().is_active[a]; });
  reconstruction::ModalResponse response{basis.modes(zonal.dead)};
  Dense columns = columns_of(zonal);
  plan.modes = basis.as_applied(response.modes, inactive);
  plan.responses = expected_responses(basis, plan.modes, columns);
  const MeasuredInteraction measured = measure_interaction(sequencer, delays, plan);
  response.slopes = columns_of(measured);
  response.errors = measured.errors;

  reconstruction::Reconstructor result{.actuators = zonal.columns, .slopes = zonal.slopes};
  result.dead = zonal.dead;
  const std::vector<std::size_t> kept =
      invert_modes(basis, response, settings.condition.value_or(reconstruction::default_condition), result);
  draw_modal_response(sequencer.loop().listener().picture, response, kept);
  merge(columns, reconstruction::select_rows(plan.modes, kept), reconstruction::select_rows(response.slopes, kept));
  zonal.values = reconstruction::as_columns(columns);
  return result;
}

reconstruction::ControlBasis basis_in_force(const RemoteLoop& loop) {
  return {loop.system(), loop.array("reconstructor.modes")};
}

}  // namespace tau0::calibration
