#include "rtc/tools/tuning/law.hpp"

#include <fmt/core.h>

#include "rtc/base/error.hpp"
#include "rtc/formats/arrays/fits_writer.hpp"
#include "rtc/tools/calibration/remote_loop.hpp"
#include "rtc/tools/tuning/watch.hpp"

namespace tau0::tuning {
namespace {

bool is_driven(const System& system, const Matrix& matrix, std::size_t mirror) {
  std::vector<float> room(matrix.slopes());
  for (std::size_t a = system.first_actuator(mirror); a < system.first_actuator(mirror + 1); ++a) {
    if (std::ranges::any_of(matrix.rows(a, room), [](float value) { return value != 0; })) return true;
  }
  return false;
}

std::vector<float> narrowed(const Polynomial& polynomial) {
  return {polynomial.begin(), polynomial.end()};
}

std::string list_of(std::span<const float> values) {
  std::string text;
  for (const float value : values) text += fmt::format("{}{}", text.empty() ? "[" : ",", value);
  return text + "]";
}

}  // namespace

Law law_of(const analysis::Loop& loop, const Modes& modes) {
  const Parameters& parameters = *loop.parameters;
  if (parameters.pseudo_open_loop.interaction) {
    throw InputError(
        "the loop is a pseudo open one, whose reconstructor already weighs the modes against the noise",
        "modal gains are for a least-squares matrix; for tomography, give tau0 calibrate reconstructor the "
        "night's profile and photons");
  }
  Law law;
  for (std::size_t m = 0; m < loop.system.mirrors.size(); ++m) {
    if (!is_driven(loop.system, *parameters.matrix, m)) continue;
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
  for (const double share : modes.shares) law.gains.push_back(share * parameters.gain);
  return law;
}

Parameters with_design(const analysis::Loop& loop, const Modes& modes, const Law& law, const Design& design,
                       double sensor_gain) {
  const System& system = loop.system;
  Parameters parameters = *loop.parameters;
  parameters.gain = analysis::rounded(std::ranges::max(design.gains) / sensor_gain);
  std::vector<double> shares = design.gains;
  for (double& share : shares) share /= parameters.gain * sensor_gain;
  auto matrix = std::make_shared<Matrix>(system.actuator_count(), system.slope_count());
  std::ranges::transform(with_shares(matrix_in_force(system, parameters), modes, shares).values,
                         matrix->stored().begin(), [](double value) { return static_cast<float>(value); });
  // Rounding would leave a trace in the rows of a dead actuator, or of a mirror that only takes an offload.
  std::vector<float> room(system.slope_count());
  for (std::size_t m = 0; m < system.mirrors.size(); ++m) {
    for (std::size_t a = system.first_actuator(m); a < system.first_actuator(m + 1); ++a) {
      const bool was_zero =
          std::ranges::all_of(parameters.matrix->rows(a, room), [](float value) { return value == 0; });
      const bool has_piston = system.mirrors[m].removes_piston && std::ranges::count(law.mirrors, m) > 0;
      if (was_zero && !has_piston) std::ranges::fill(matrix->stored().subspan(a * room.size(), room.size()), 0);
    }
  }
  parameters.matrix = std::move(matrix);
  if (design.filter == law.filter) return parameters;

  parameters.laws.resize(system.mirrors.size());
  for (std::size_t m = 0; m < system.mirrors.size(); ++m) {
    const Filter filter =
        std::ranges::count(law.mirrors, m) > 0 ? design.filter : Filter::of(parameters.laws[m], parameters.leak);
    parameters.laws[m].numerator = narrowed(filter.numerator);
    parameters.laws[m].denominator = narrowed(filter.denominator);
  }
  parameters.leak = 0;
  return parameters;
}

std::vector<Setting> settings_of(const System& system, const Parameters& parameters,
                                 const std::filesystem::path& path) {
  FitsWriter writer(path, {system.actuator_count(), system.slope_count()}, "reconstructor: actuators x slopes");
  std::vector<float> room(system.slope_count());
  for (std::size_t a = 0; a < system.actuator_count(); ++a) writer.append(parameters.matrix->rows(a, room));
  writer.commit();
  // With a key of its own, a matrix takes none of the configuration's conventions.
  std::vector<Setting> settings{Setting{"reconstructor.matrix", path.filename().string(), path},
                                Setting{"reconstructor.transpose", "false"},
                                Setting{"controller.gain", fmt::format("{}", parameters.gain)},
                                Setting{"controller.leak", fmt::format("{}", parameters.leak)}};
  for (std::size_t m = 0; m < system.mirrors.size(); ++m) {
    settings.emplace_back(Setting{calibration::mirror_key(m, "numerator"), list_of(parameters.law(m).numerator)});
    settings.emplace_back(Setting{calibration::mirror_key(m, "denominator"), list_of(parameters.law(m).denominator)});
  }
  return settings;
}

}  // namespace tau0::tuning
