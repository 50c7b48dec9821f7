#include "rtc/model/derived/derive.hpp"

#include <cmath>

#include "rtc/base/algebra/dense.hpp"
#include "rtc/base/error.hpp"
#include "rtc/base/memory_check.hpp"
#include "rtc/model/derived/product.hpp"
#include "rtc/model/output_laws.hpp"
#include "rtc/model/predictor.hpp"

namespace tau0 {
namespace {

using algebra::Dense;

/// The share that each row's square grows by. Rows that depend on each other within the rounding of f32 then share
/// what they have in common, and get no huge coefficients.
constexpr double ridge = 1e-7;

/// Replaces `left` with left·(rows·rowsᵀ)⁻¹, where `columns` is the transpose of those rows.
void divide_by_gram(Dense& left, const Dense& columns) {
  Dense gram = algebra::gram(columns);
  for (std::size_t k = 0; k < gram.rows; ++k) gram(k, k) = gram(k, k) > 0 ? gram(k, k) * (1 + ridge) : 1;
  if (!algebra::divide_by_positive(left, std::move(gram))) throw Error("a Gram matrix was not positive definite");
}

void require_room(std::size_t rows, std::size_t columns, const char* what) {
  require_memory(sizeof(double) * static_cast<double>(rows) * static_cast<double>(2 * columns + rows), what,
                 "use fewer modes");
}

SharedArray inverse_of(const System& system, std::span<const float> basis) {
  const std::size_t actuators = system.actuator_count();
  require_room(system.modes, actuators, "inverting reconstructor.modes");
  std::vector<float> values = mode_shapes(system, basis);
  Dense columns(actuators, system.modes);
  for (std::size_t i = 0; i < values.size(); ++i) columns(i % actuators, i / actuators) = values[i];
  divide_by_gram(columns, columns);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(columns(i % actuators, i / actuators));
  if (first_non_finite(values) < values.size())
    throw InputError("reconstructor.modes: a mode is too small to be inverted in f32", "scale it up");
  return std::make_shared<const std::vector<float>>(std::move(values));
}

/// A matrix of `vector.size()` columns, times that.
std::vector<double> times(std::span<const float> matrix, std::span<const double> vector) {
  std::vector<double> result;
  for (; !matrix.empty(); matrix = matrix.subspan(vector.size()))
    result.push_back(std::inner_product(vector.begin(), vector.end(), matrix.begin(), 0.0));
  return result;
}

/// The smallest slopes that the matrix turns into these coefficients. If it is the pseudo-inverse of the modes'
/// interaction matrix, those are the very slopes that they cause.
std::vector<double> slopes_giving(const Matrix& matrix, std::vector<double> coefficients) {
  require_room(matrix.outputs(), matrix.slopes(), "moving the reference slopes for controller.ncpa");
  Dense columns(matrix.slopes(), matrix.outputs());
  std::vector<float> room(matrix.slopes());
  for (std::size_t k = 0; k < matrix.outputs(); ++k) {
    const std::span<const float> row = matrix.rows(k, room);
    for (std::size_t i = 0; i < row.size(); ++i) columns(i, k) = row[i];
  }
  Dense weights(1, matrix.outputs());
  weights.values = std::move(coefficients);
  divide_by_gram(weights, columns);
  return algebra::product(weights, algebra::transposed(columns)).values;
}

/// The sensors see each mode by its optical gain. POLC's matrix is no inverse, but comes with the interaction matrix.
void move_references(const System& system, Parameters& set) {
  const ModalControl& modal = set.modal;
  std::vector<double> seen(modal.ncpa.begin(), modal.ncpa.end());
  for (std::size_t k = 0; k < modal.optical_gain.size(); ++k) seen[k] *= modal.optical_gain[k];
  const SharedArray& interaction = set.pseudo_open_loop.interaction;
  const std::vector<double> slopes =
      interaction ? times(*interaction, times(*modal.basis, seen)) : slopes_giving(*set.matrix, std::move(seen));
  for (std::size_t s = 0; s < system.sensors.size(); ++s) {
    const auto own = std::span(slopes).subspan(system.first_slope(s), system.sensors[s].slope_count());
    set.sensors[s].ncpa_slopes.assign(own.begin(), own.end());
  }
}

/// A zonal loop's matrix loses its pistons as it is packed.
SharedArray product_for_predictor(const System& system, const Parameters& set) {
  std::vector<float> product = *multiply_out(*set.matrix, *set.predictor.interaction);
  const std::size_t actuators = system.actuator_count();
  for (std::size_t m = 0; system.modes == 0 && m < system.mirrors.size(); ++m) {
    if (!system.mirrors[m].removes_piston) continue;
    const std::size_t count = system.mirrors[m].actuators;
    const auto rows = std::span(product).subspan(system.first_actuator(m) * actuators, count * actuators);
    std::vector<double> means(actuators);
    for (std::size_t i = 0; i < rows.size(); ++i) means[i % actuators] += rows[i] / static_cast<double>(count);
    for (std::size_t i = 0; i < rows.size(); ++i) rows[i] = static_cast<float>(rows[i] - means[i % actuators]);
  }
  return std::make_shared<const std::vector<float>>(std::move(product));
}

/// (I − A)⁻¹·K, as the product of all I + A^(2^k). Those powers vanish only if the filter is stable. Not by BLAS, whose
/// threads would spin on the loop's cores.
SharedArray start_of_states(const System& system, const Predictor& predictor) {
  constexpr int doublings = 24;
  const std::size_t outputs = system.output_count();
  const std::size_t count = size_of(system, predictor).states;
  Dense sum = algebra::identity(count);
  Dense power(count, count);
  Dense gain(count, outputs);
  for (std::size_t j = 0; j < count; ++j) {
    const float* row = &(*predictor.states)[j * (outputs + count)];
    std::copy_n(row, outputs, gain.row(j).begin());
    std::copy_n(row + outputs, count, power.row(j).begin());
  }
  const auto plus_product = [](Dense result, const Dense& left, const Dense& right) {
    for (std::size_t i = 0; i < left.values.size(); ++i) {
      for (std::size_t c = 0; left.values[i] != 0 && c < right.columns; ++c)
        result(i / left.columns, c) += left.values[i] * right(i % left.columns, c);
    }
    return result;
  };
  const auto is_gone = [](double value) { return std::abs(value) < 1e-30; };
  for (int k = 0; !std::ranges::all_of(power.values, is_gone); ++k) {
    if (k == doublings)
      throw InputError(
          "controller.predictor.states: it has a pole on or outside the unit circle, so it would not settle");
    sum = plus_product(sum, power, sum);
    power = plus_product({count, count}, power, power);
  }
  const Dense start = plus_product({count, outputs}, sum, gain);
  return std::make_shared<const std::vector<float>>(start.values.begin(), start.values.end());
}

}  // namespace

bool has_ncpa(const Parameters& set) noexcept {
  return std::ranges::any_of(set.modal.ncpa, [](float value) { return value != 0; });
}

void derive_arrays(const System& system, Parameters& set) {
  PseudoOpenLoop& polc = set.pseudo_open_loop;
  if (polc.interaction && !polc.product) polc.product = multiply_out(*set.matrix, *polc.interaction);
  for (SensorCalibration& sensor : set.sensors) {
    PreparedMatrix& prepared = sensor.without;
    if (!prepared.values) continue;
    if (!prepared.matrix) prepared.matrix = std::make_shared<const Matrix>(system.output_count(), prepared.values);
    if (polc.interaction && !prepared.product) prepared.product = multiply_out(*prepared.matrix, *polc.interaction);
  }
  Predictor& predictor = set.predictor;
  if (predictor.interaction && !predictor.product) predictor.product = product_for_predictor(system, set);
  if (predictor.states && !predictor.start) predictor.start = start_of_states(system, predictor);
  if (set.modal.basis && !set.modal.inverse) set.modal.inverse = inverse_of(system, *set.modal.basis);
  if (has_ncpa(set) && set.sensors.front().ncpa_slopes.empty()) move_references(system, set);
}

std::vector<float> sum_offsets(const System& system, const Parameters& set) {
  if (system.offsets.empty() && !has_ncpa(set)) return {};
  std::vector<double> sum(system.actuator_count());
  if (has_ncpa(set)) sum = times(*set.modal.basis, std::vector<double>(set.modal.ncpa.begin(), set.modal.ncpa.end()));
  for (std::size_t c = 0; c < system.offsets.size(); ++c) {
    const std::span<double> own = system.part_of(system.offsets[c].mirror, std::span(sum));
    std::ranges::transform(own, set.offsets.at(c), own.begin(), std::plus());
  }
  return {sum.begin(), sum.end()};
}

}  // namespace tau0
