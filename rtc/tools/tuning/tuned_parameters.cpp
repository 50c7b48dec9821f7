#include "rtc/tools/tuning/tuned_parameters.hpp"

#include <fmt/format.h>

#include "rtc/formats/arrays/fits_writer.hpp"
#include "rtc/tools/calibration/remote_loop.hpp"

namespace tau0::tuning {

Parameters with_design(const analysis::Loop& loop, const analysis::Modes& modes, const analysis::ModalLaw& law,
                       const Design& design, double optical_gain) {
  const System& system = loop.system;
  Parameters parameters = *loop.parameters;
  parameters.gain = analysis::rounded(std::ranges::max(design.gains) / optical_gain);
  std::vector<double> relative_gains = design.gains;
  for (double& share : relative_gains) share /= parameters.gain * optical_gain;
  auto matrix = std::make_shared<Matrix>(system.actuator_count(), system.slope_count());
  std::ranges::transform(
      with_relative_gains(analysis::matrix_in_force(system, parameters), modes, relative_gains).values,
      matrix->stored().begin(), [](double value) { return static_cast<float>(value); });
  // Rounding would leave a trace in the rows of a dead actuator, or of a mirror that only takes an offload.
  const std::size_t slopes = system.slope_count();
  for (std::size_t m = 0; m < system.mirrors.size(); ++m) {
    for (std::size_t a = system.first_actuator(m); a < system.first_actuator(m + 1); ++a) {
      const bool has_piston = system.mirrors[m].removes_piston && std::ranges::count(law.mirrors, m) > 0;
      if (analysis::is_zero_row(*parameters.matrix, a) && !has_piston)
        std::ranges::fill(matrix->stored().subspan(a * slopes, slopes), 0);
    }
  }
  parameters.matrix = std::move(matrix);
  if (design.filter == law.filter) return parameters;

  parameters.laws.resize(system.mirrors.size());
  for (std::size_t m = 0; m < system.mirrors.size(); ++m) {
    const Filter filter =
        std::ranges::count(law.mirrors, m) > 0 ? design.filter : Filter::of(parameters.laws[m], parameters.leak);
    parameters.laws[m].numerator = {filter.numerator.begin(), filter.numerator.end()};
    parameters.laws[m].denominator = {filter.denominator.begin(), filter.denominator.end()};
  }
  parameters.leak = 0;
  return parameters;
}

std::vector<Setting> settings_of(const System& system, const Parameters& parameters,
                                 const std::filesystem::path& path) {
  FitsWriter writer(path, {system.actuator_count(), system.slope_count()}, "reconstructor: actuators x slopes");
  std::vector<float> buffer(system.slope_count());
  for (std::size_t a = 0; a < system.actuator_count(); ++a) writer.append(parameters.matrix->rows(a, buffer));
  writer.commit();
  // With a key of its own, a matrix takes none of the configuration's conventions.
  std::vector<Setting> settings{Setting{"reconstructor.matrix", path.filename().string(), path},
                                Setting{"reconstructor.transpose", "false"},
                                Setting{"controller.gain", fmt::format("{}", parameters.gain)},
                                Setting{"controller.leak", fmt::format("{}", parameters.leak)}};
  const auto list_of = [](const std::vector<float>& values) { return fmt::format("[{}]", fmt::join(values, ",")); };
  for (std::size_t m = 0; m < system.mirrors.size(); ++m) {
    settings.emplace_back(Setting{calibration::mirror_key(m, "numerator"), list_of(parameters.law(m).numerator)});
    settings.emplace_back(Setting{calibration::mirror_key(m, "denominator"), list_of(parameters.law(m).denominator)});
  }
  return settings;
}

}  // namespace tau0::tuning
