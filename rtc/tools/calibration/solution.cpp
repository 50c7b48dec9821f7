#include "rtc/tools/calibration/solution.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <sstream>

#include "rtc/base/ranges.hpp"
#include "rtc/tools/calibration/modal_measurement.hpp"
#include "rtc/tools/reconstruction/modal_inversion.hpp"

namespace tau0::calibration {
namespace {

constexpr double like_units_within = 4;

/// Mirrors may have any units, but singular values compare them as they stand. So a mirror whose columns are far
/// longer or shorter than the first one's is inverted in another unit. This gives each actuator's factor.
std::vector<float> balancing_factors(const System& system, const MeasuredInteraction& measured) {
  std::vector<float> factors;
  for (const MirrorRun& run : measured.runs) {
    const double ratio = measured.runs[0].column_length / run.column_length;
    const bool is_like = ratio < like_units_within && ratio > 1 / like_units_within;
    factors.insert(factors.end(), system.mirrors[run.mirror].actuators, is_like ? 1 : static_cast<float>(ratio));
  }
  return factors;
}

reconstruction::Reconstructor invert_balanced(const System& system, const MeasuredInteraction& measured,
                                              reconstruction::Settings settings) {
  const std::vector<float> factors = balancing_factors(system, measured);
  std::vector<float> values = measured.values;
  for (std::size_t at = 0; at < values.size(); ++at) values[at] *= factors[at % factors.size()];
  settings.metadata.noise = 0;
  for (const MirrorRun& run : measured.runs) {
    settings.metadata.noise =
        std::max(*settings.metadata.noise, run.noise * factors[system.first_actuator(run.mirror)]);
  }
  reconstruction::Reconstructor result = invert({measured.slopes, measured.columns, values}, settings);
  for (std::size_t at = 0; at < result.matrix.size(); ++at) result.matrix[at] *= factors[at / result.slopes];
  return result;
}

std::string mirror_json(std::size_t mirror, const Delay& delay, const MeasuredInteraction* interaction) {
  std::string text = fmt::format(
      R"("delay_frames": {:.3f}, "delay_error_frames": {:.3f}, "settled_frames": {}, "step_response": [{:.3f}])",
      delay.frames, delay.error_frames, delay.settled_frames(), fmt::join(delay.step_response, ", "));
  if (interaction == nullptr) return text;
  for (const MirrorRun& run : interaction->runs) {
    if (run.mirror != mirror) continue;
    text += fmt::format(R"(, "amplitude": {:.6g}, "shapes": {}, "frames": {}, "error_share": {:.3g})", run.amplitude,
                        run.shapes, run.frames, run.error_share);
  }
  return text;
}

reconstruction::Reconstructor solve(const System& system, const MeasuredInteraction& measured,
                                    const algebra::Dense& modes, const InversionPlan& inversion,
                                    ProgressListener& listener) {
  const reconstruction::Interaction view{measured.slopes, measured.columns, measured.values};
  reconstruction::Settings settings = inversion.settings;
  settings.picture = &listener.picture;
  // That of the best mirror, or a fine column of one in a large unit would pass for noise.
  // Tomography fits only the DMs.
  settings.metadata.noise = std::ranges::min(mapped(measured.runs, [&](const MirrorRun& run) {
    const bool counts =
        !inversion.tomography || inversion.tomography->mirrors[run.mirror].kind == MirrorKind::deformable;
    return counts ? run.noise : HUGE_VAL;
  }));
  try {
    if (inversion.tomography) {
      const auto progress = [&](const std::string& task, double share) {
        constexpr std::size_t steps = 10'000;
        listener.progress(task, static_cast<std::size_t>(share * steps), steps);
      };
      return split_tomography(view, system, *inversion.tomography,
                              {.metadata = settings.metadata, .progress = progress}, inversion.low_orders);
    }
    if (!modes.empty()) {
      settings.basis = reconstruction::Basis::measured;
      settings.modes = modes;
      // Likewise that of the shortest mode, since an error grows with its mode's scale.
      const double least =
          std::ranges::min(measured.errors, {}, [](double error) { return error > 0 ? error : HUGE_VAL; });
      settings.metadata.noise = least / std::sqrt(measured.slopes);
    }
    if (modes.empty() && system.mirrors.size() > 1) return invert_balanced(system, measured, settings);
    return invert(view, settings);
  } catch (const InputError& error) {
    throw Error(error.what(), error.hint());  // The matrix is ours, and not the user's input.
  }
}

void report_reconstructor(ProgressListener& listener, const reconstruction::Reconstructor& reconstructor) {
  std::istringstream lines(summary(reconstructor));
  const char* step = "reconstructor";
  for (std::string line; std::getline(lines, line); step = "") listener.result(step, line);
  for (const std::string& warning : reconstructor.warnings) listener.warn(warning);
}

/// The amplitudes that the matrix was measured at, if they suit random shapes; else they are probed for.
std::vector<double> check_amplitudes(PokeSequencer& sequencer, std::span<const Delay> delays,
                                     const InteractionPlan& plan, const MeasuredInteraction& measured) {
  if (measured.is_modal || plan.method != Method::hadamard || plan.options.amplitude)
    return probe_mirrors(sequencer, delays, {});
  return mapped(measured.runs, &MirrorRun::amplitude);
}

}  // namespace

Solution solve_and_check(PokeSequencer& sequencer, std::span<const Delay> delays, const InteractionPlan& plan,
                         MeasuredInteraction& measured, const InversionPlan& inversion) {
  const System& system = sequencer.loop().system();
  const bool is_modal = inversion.settings.control_basis.has_value();
  Solution solution{is_modal ? measure_and_invert_modes(sequencer, delays, plan, inversion.settings, measured)
                             : solve(system, measured, plan.modes, inversion, sequencer.loop().listener())};
  reconstruction::Reconstructor& result = solution.reconstructor;
  if (result.modes == system.modes) result.blocks.clear();  // The loop keeps its own.
  report_reconstructor(sequencer.loop().listener(), result);
  const std::vector<float> projected =
      is_modal ? reconstruction::zonal_matrix(result.basis, result.matrix) : std::vector<float>();
  solution.check =
      check_reconstructor(sequencer, is_modal ? projected : result.matrix, delays,
                          check_amplitudes(sequencer, delays, plan, measured), inversion.tomography.has_value());
  return solution;
}

std::vector<Setting> matrix_settings(const RemoteLoop& loop, std::span<const float> matrix) {
  const System& system = loop.system();
  return {loop.upload("reconstructor.matrix", {system.output_count(), system.slope_count()}, matrix),
          {"reconstructor.transpose", "false"}};
}

Setting delay_setting(const System& system, std::span<const Delay> delays) {
  return {reconstruction::polc_delay_key,
          fmt::format("{:.2f}", reconstruction::polc_delay(system, mapped(delays, &Delay::frames)))};
}

std::string results_json(std::span<const Delay> delays, const MeasuredInteraction* interaction,
                         const std::optional<CheckResult>& check) {
  std::vector<std::string> mirrors(delays.size());
  for (std::size_t m = 0; m < delays.size(); ++m) mirrors[m] = "    {" + mirror_json(m, delays[m], interaction) + "}";
  std::string text = fmt::format("{{\n  \"format\": 1,\n  \"mirrors\": [\n{}\n  ]", fmt::join(mirrors, ",\n"));
  if (interaction != nullptr) text += fmt::format(",\n  \"dead\": [{}]", fmt::join(interaction->dead, ", "));
  if (check) {
    text += fmt::format(",\n  \"check\": {{\"size\": {:.3f}, \"likeness\": {:.3f}}}", check->size, check->likeness);
  }
  return text + "\n}\n";
}

}  // namespace tau0::calibration
