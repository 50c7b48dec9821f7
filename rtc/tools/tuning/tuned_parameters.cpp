#include "rtc/tools/tuning/tuned_parameters.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "rtc/formats/arrays/fits_writer.hpp"
#include "rtc/model/output_laws.hpp"
#include "rtc/tools/calibration/remote_loop.hpp"

namespace tau0::tuning {
namespace {

constexpr double most_unforced_gain = 1.99;  // A controller refuses more than 2.

std::vector<float> modal_gains(const System& system, const Parameters& parameters) {
  std::vector<float> gains = parameters.modal.gain;
  gains.resize(system.modes, 1);
  return gains;
}

bool has_same_filters(const System& system, const Parameters& one, const Parameters& other) {
  for (std::size_t m = 0; m < system.mirrors.size(); ++m) {
    if (Filter::of(one.law(m), 0) != Filter::of(other.law(m), 0)) return false;
  }
  return one.leak == other.leak;
}

void set_modal_gains(const System& system, const TunableLaw& law, const Design& design, Parameters& parameters) {
  const std::vector<OutputLaw> outputs = output_laws(system, parameters);
  parameters.modal.gain = modal_gains(system, parameters);
  for (std::size_t mode = 0; mode < system.modes; ++mode) {
    const double trim = law.trims[mode];
    if (trim == 0) continue;
    const double most = most_unforced_gain * std::min(trim, 1.0) / (parameters.gain * outputs[mode].gain);
    float& gain = parameters.modal.gain[mode];
    gain = static_cast<float>(gain * std::min(design.gains[mode] * trim / law.gains[mode], most));
  }
}

/// The controller's gain becomes the highest mode's, and the matrix has the others' shares of that.
void set_matrix(const System& system, const analysis::Modes& modes, const TunableLaw& law, const Design& design,
                double optical_gain, Parameters& parameters) {
  parameters.gain = analysis::rounded(std::ranges::max(design.gains) / optical_gain);
  std::vector<double> relative_gains = design.gains;
  for (double& share : relative_gains) share /= parameters.gain * optical_gain;
  auto matrix = std::make_shared<Matrix>(system.actuator_count(), system.slope_count());
  algebra::Dense tuned = analysis::matrix_in_force(system, parameters);
  if (law.takes_one_gain) {
    algebra::scale(tuned.values, std::ranges::max(relative_gains) / std::ranges::max(modes.relative_gains));
  } else {
    tuned = with_relative_gains(std::move(tuned), modes, relative_gains);
  }
  std::ranges::transform(tuned.values, matrix->stored().begin(),
                         [](double value) { return static_cast<float>(value); });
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
}

/// The filters then hold the leak, which the controller would apply to a notch's poles too.
void set_filter(const System& system, const TunableLaw& law, const Filter& driven, Parameters& parameters) {
  parameters.laws.resize(system.mirrors.size());
  for (std::size_t m = 0; m < system.mirrors.size(); ++m) {
    const Filter filter =
        std::ranges::count(law.mirrors, m) > 0 ? driven : Filter::of(parameters.laws[m], parameters.leak);
    parameters.laws[m].numerator = {filter.numerator.begin(), filter.numerator.end()};
    parameters.laws[m].denominator = {filter.denominator.begin(), filter.denominator.end()};
  }
  parameters.leak = 0;
}

std::vector<Setting> matrix_settings(const System& system, const Parameters& parameters,
                                     const std::filesystem::path& path) {
  FitsWriter writer(path, {system.actuator_count(), system.slope_count()}, "reconstructor: actuators x slopes");
  std::vector<float> buffer(system.slope_count());
  for (std::size_t a = 0; a < system.actuator_count(); ++a) writer.append(parameters.matrix->rows(a, buffer));
  writer.commit();
  // With a key of its own, a matrix takes none of the configuration's conventions.
  return {Setting{"reconstructor.matrix", path.filename().string(), path}, Setting{"reconstructor.transpose", "false"},
          Setting{"controller.gain", fmt::format("{}", parameters.gain)}};
}

}  // namespace

std::vector<double> trims_of(const analysis::Loop& loop, const analysis::ModalLaw& law, double full_gain) {
  const System& system = loop.system;
  const Parameters& parameters = *loop.parameters;
  const std::vector<OutputLaw> outputs = output_laws(system, parameters);
  const std::vector<float> own = modal_gains(system, parameters);
  std::vector<double> trims(law.gains.size());
  for (std::size_t mode = 0; mode < trims.size(); ++mode) {
    if (system.modes == 0) {
      trims[mode] = outputs[system.first_actuator(law.mirrors.front())].gain;
    } else if (law.gains[mode] > 0) {
      trims[mode] = outputs[mode].gain / own[mode] * (parameters.gain / full_gain);
    }
  }
  if (std::ranges::max(trims) == 0) {
    throw InputError("there is nothing to tune: each mode is in an open block or mirror, or has a gain of 0",
                     "close a block or a mirror, and give it and controller.gain a value above 0");
  }
  return trims;
}

std::string obstacle_to_notches(const analysis::Loop& loop, const TunableLaw& law) {
  if (std::ranges::min(law.trims) == 0)
    return "some modes are not tuned, and would get it at a gain that may not suit it";
  if (std::ranges::any_of(output_laws(loop.system, *loop.parameters),
                          [&](const OutputLaw& own) { return own.mirror && own.retention != 1; }))
    return "the leak of a mode or a block would move its poles";
  if (std::ranges::count(law.dynamics, law.dynamics.front()) < std::ssize(law.dynamics))
    return "the modes differ in their filters or their delays";
  return "";
}

Parameters with_design(const analysis::Loop& loop, const analysis::Modes& modes, const TunableLaw& law,
                       const Design& design, double optical_gain) {
  Parameters parameters = *loop.parameters;
  if (loop.system.modes > 0) {
    set_modal_gains(loop.system, law, design, parameters);
  } else {
    set_matrix(loop.system, modes, law, design, optical_gain, parameters);
  }
  if (design.filter) set_filter(loop.system, law, *design.filter, parameters);
  return parameters;
}

std::vector<Setting> settings_of(const System& system, const Parameters& from, const Parameters& to,
                                 const std::filesystem::path& folder) {
  std::vector<Setting> settings;
  if (system.modes > 0) {
    write_fits(folder / tuned_gains_name, {system.modes}, "controller.modal_gain", modal_gains(system, to));
    settings.emplace_back(Setting{"controller.modal_gain", tuned_gains_name, folder / tuned_gains_name});
    if (has_same_filters(system, from, to)) return settings;
  } else {
    settings = matrix_settings(system, to, folder / tuned_matrix_name);
  }
  settings.emplace_back(Setting{"controller.leak", fmt::format("{}", to.leak)});
  const auto list_of = [](const std::vector<float>& values) { return fmt::format("[{}]", fmt::join(values, ",")); };
  for (std::size_t m = 0; m < system.mirrors.size(); ++m) {
    settings.emplace_back(Setting{calibration::mirror_key(m, "numerator"), list_of(to.law(m).numerator)});
    settings.emplace_back(Setting{calibration::mirror_key(m, "denominator"), list_of(to.law(m).denominator)});
  }
  return settings;
}

bool is_still_set(const System& system, const Parameters& from, const Parameters& to, const Parameters& now) {
  if (now.predictor.is_on()) return false;  // It has come with a loop gain for the modal gains that it found.
  if (system.modes == 0) return analysis::has_same_law(system, now, to);
  return modal_gains(system, now) == modal_gains(system, to) &&
         (has_same_filters(system, from, to) || has_same_filters(system, now, to));
}

}  // namespace tau0::tuning
