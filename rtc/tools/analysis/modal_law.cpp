#include "rtc/tools/analysis/modal_law.hpp"

#include <fmt/core.h>

namespace tau0::analysis {

bool is_zero_row(const Matrix& matrix, std::size_t actuator) {
  std::vector<float> buffer(matrix.slopes());
  return std::ranges::all_of(matrix.rows(actuator, buffer), [](float value) { return value == 0; });
}

ModalLaw modal_law_of(const Loop& loop, const Modes& modes) {
  const Parameters& parameters = *loop.parameters;
  if (parameters.pseudo_open_loop.interaction) {
    throw InputError(
        "the loop is a pseudo open one, whose reconstructor already weighs the modes against the noise",
        "modal gains are for a least-squares matrix; for tomography, give tau0 calibrate reconstructor the "
        "night's profile and photons");
  }
  ModalLaw law;
  for (std::size_t m = 0; m < loop.system.mirrors.size(); ++m) {
    std::size_t actuator = loop.system.first_actuator(m);
    const std::size_t last = loop.system.first_actuator(m + 1);
    while (actuator < last && is_zero_row(*parameters.matrix, actuator)) ++actuator;
    if (actuator == last) continue;  // The matrix does not drive this mirror.
    const Filter filter = Filter::of(parameters.law(m), parameters.leak);
    if (!law.mirrors.empty() && (filter != law.filter || loop.delay_frames[m] != law.delay_frames)) {
      throw InputError(fmt::format(R"(the mirrors "{}" and "{}" differ in their {}, but share the modes)",
                                   loop.system.mirrors[law.mirrors[0]].name, loop.system.mirrors[m].name,
                                   filter != law.filter ? "filters" : "delays"),
                       filter != law.filter ? "give both the same filter" : "give the longer one with --delay");
    }
    law.filter = filter;
    law.delay_frames = loop.delay_frames[m];
    law.mirrors.push_back(m);
  }
  for (const double share : modes.relative_gains) law.gains.push_back(share * parameters.gain);
  return law;
}

algebra::Dense matrix_in_force(const System& system, const Parameters& parameters) {
  algebra::Dense matrix = to_dense(*parameters.matrix);
  for (std::size_t m = 0; m < system.mirrors.size(); ++m) {
    if (!system.mirrors[m].removes_piston) continue;
    const std::size_t first = system.first_actuator(m);
    const std::size_t end = system.first_actuator(m + 1);
    for (std::size_t slope = 0; slope < matrix.columns; ++slope) {
      double piston = 0;
      for (std::size_t a = first; a < end; ++a) piston += matrix(a, slope) / system.mirrors[m].actuators;
      for (std::size_t a = first; a < end; ++a) matrix(a, slope) -= piston;
    }
  }
  return matrix;
}

bool has_same_law(const System& system, const Parameters& one, const Parameters& other) {
  if (one.gain != other.gain || one.leak != other.leak) return false;
  if ((one.pseudo_open_loop.interaction == nullptr) != (other.pseudo_open_loop.interaction == nullptr)) return false;
  for (std::size_t m = 0; m < system.mirrors.size(); ++m) {
    if (one.law(m).numerator != other.law(m).numerator || one.law(m).denominator != other.law(m).denominator)
      return false;
  }
  std::vector<float> buffer(system.slope_count());
  std::vector<float> other_buffer(buffer.size());
  for (std::size_t a = 0; one.matrix != other.matrix && a < system.actuator_count(); ++a) {
    if (!std::ranges::equal(one.matrix->rows(a, buffer), other.matrix->rows(a, other_buffer))) return false;
  }
  return true;
}

}  // namespace tau0::analysis
