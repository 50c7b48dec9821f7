#include "rtc/tools/analysis/modal_law.hpp"

#include <fmt/format.h>

#include "rtc/base/ranges.hpp"
#include "rtc/base/statistics.hpp"
#include "rtc/model/output_laws.hpp"
#include "rtc/model/predictor.hpp"

namespace tau0::analysis {
namespace {

/// For each mode, the mirrors that it moves.
std::vector<std::vector<std::size_t>> mirrors_of_modes(const Loop& loop, const Modes& modes) {
  const System& system = loop.system;
  std::vector<std::vector<std::size_t>> mirrors(modes.count());
  for (std::size_t m = 0; m < system.mirrors.size(); ++m) {
    bool is_driven = false;
    for (std::size_t a = system.first_actuator(m); system.modes == 0 && a < system.first_actuator(m + 1); ++a)
      is_driven = is_driven || !is_zero_row(*loop.parameters->matrix, a);
    for (std::size_t mode = 0; mode < modes.count(); ++mode) {
      const auto shape = system.part_of(m, modes.shapes.row(mode));
      if (is_driven || (system.modes > 0 && algebra::dot(shape, shape) > 0)) mirrors[mode].push_back(m);
    }
  }
  return mirrors;
}

void require_alike(const Loop& loop, std::size_t one, std::size_t other) {
  const auto require = [&](bool is_alike, const char* what, const char* hint) {
    if (is_alike) return;
    throw InputError(fmt::format(R"(the mirrors "{}" and "{}" differ in their {}, but share the modes)",
                                 loop.system.mirrors[one].name, loop.system.mirrors[other].name, what),
                     hint);
  };
  const MirrorLaw& first = loop.parameters->law(one);
  const MirrorLaw& second = loop.parameters->law(other);
  require(first.is_closed == second.is_closed, "being closed", "close both");
  require(first.gain == second.gain, "gains", "give both the same gain");
  require(Filter::of(first, 0) == Filter::of(second, 0), "filters", "give both the same filter");
  require(loop.delay_frames[one] == loop.delay_frames[other], "delays", "give the longer one with --delay");
}

}  // namespace

bool is_zero_row(const Matrix& matrix, std::size_t row) {
  std::vector<float> buffer(matrix.slopes());
  return std::ranges::all_of(matrix.rows(row, buffer), [](float value) { return value == 0; });
}

double ModalLaw::delay_frames() const {
  return median(mapped(dynamics, [](const Dynamics& own) { return own.delay_frames; }));
}

bool has_varying_gain(const System& system) {
  return std::ranges::any_of(system.sensors, [](const Sensor& own) { return own.type != SensorType::shack_hartmann; });
}

std::vector<double> optical_gains(const Parameters& parameters, std::size_t modes) {
  std::vector<double> gains(parameters.modal.optical_gain.begin(), parameters.modal.optical_gain.end());
  gains.resize(modes, 1);
  return gains;
}

void require_own_filter(const System& system, const Parameters& parameters) {
  if (system.has_filter_plugin()) {
    throw InputError("a plug-in has the filter's place, so what a gain would do is not known",
                     "run the loop without it, to tune the integrator");
  }
  if (!parameters.predictor.is_on()) return;
  throw InputError("a predictor is on, and modal gains and notches are for an integrator",
                   "give --predictor; or else tau0 ctl set controller.predictor.enabled=false, or take a recording's "
                   "other frames with --first-frame and --frames");
}

ModalLaw modal_law_of(const Loop& loop, const Modes& modes) {
  const Parameters& parameters = *loop.parameters;
  refuse_if(loop.obstacles.law);
  require_own_filter(loop.system, parameters);
  if (parameters.pseudo_open_loop.interaction) {
    throw InputError(
        "the loop is a pseudo open one, whose reconstructor already weighs the modes against the noise",
        "modal gains are for a least-squares matrix; for tomography, give tau0 calibrate reconstructor the "
        "night's profile and photons");
  }
  const std::vector<OutputLaw> outputs = output_laws(loop.system, parameters);
  const std::vector<double> sensitivities = optical_gains(parameters, modes.count());
  ModalLaw law{.is_gain_in_doubt = has_varying_gain(loop.system)};
  for (const std::vector<std::size_t>& mirrors : mirrors_of_modes(loop, modes)) {
    const std::size_t mode = law.gains.size();
    const std::size_t first = mirrors.empty() ? 0 : mirrors.front();
    for (const std::size_t mirror : mirrors) {
      require_alike(loop, first, mirror);
      if (std::ranges::count(law.mirrors, mirror) == 0) law.mirrors.push_back(mirror);
    }
    const OutputLaw& own = outputs[loop.system.modes > 0 ? mode : loop.system.first_actuator(first)];
    const double leak = 1 - own.retention + own.retention * parameters.leak;
    law.dynamics.push_back(Dynamics{own.mirror ? Filter::of(parameters.law(first), leak) : Filter::integrator(leak),
                                    loop.delay_frames[first]});
    law.gains.push_back(modes.relative_gains[mode] * parameters.gain * own.gain * sensitivities[mode] /
                        own.optical_gain);
  }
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
  if ((one.predictor.is_on() || other.predictor.is_on()) && !continues_prediction(one.predictor, other.predictor))
    return false;
  for (std::size_t m = 0; m < system.mirrors.size(); ++m) {
    if (one.law(m).numerator != other.law(m).numerator || one.law(m).denominator != other.law(m).denominator)
      return false;
  }
  const SharedArray& basis = one.modal.basis;
  if (basis != other.modal.basis && *basis != *other.modal.basis) return false;
  const auto is_same = [](const OutputLaw& left, const OutputLaw& right) {
    return left.gain == right.gain && left.retention == right.retention && left.mirror == right.mirror;
  };
  if (!std::ranges::equal(output_laws(system, one), output_laws(system, other), is_same)) return false;
  std::vector<float> buffer(system.slope_count());
  std::vector<float> other_buffer(buffer.size());
  for (std::size_t a = 0; one.matrix != other.matrix && a < system.output_count(); ++a) {
    if (!std::ranges::equal(one.matrix->rows(a, buffer), other.matrix->rows(a, other_buffer))) return false;
  }
  return true;
}

}  // namespace tau0::analysis
