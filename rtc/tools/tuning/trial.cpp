#include "rtc/tools/tuning/trial.hpp"

#include <fmt/format.h>

#include "rtc/formats/arrays/fits_writer.hpp"
#include "rtc/formats/arrays/output.hpp"
#include "rtc/tools/calibration/remote_loop.hpp"

namespace tau0::tuning {
namespace {

using analysis::has_same_law;
using analysis::ModalAccumulator;
using analysis::ResidualMeter;

constexpr std::size_t trial_runs = 8;
constexpr std::size_t check_frames = 16;   // So many frames are enough to show a loop that diverges.
constexpr double runaway_factor = 9;       // Over the worst run before.
constexpr double tolerated_growth = 0.01;  // Beside two standard deviations.

/// Of the trial's newest `check_frames`. Once the loop has settled, they count in `after` too.
double recent_variance(std::span<const float> modes, std::size_t frames, ResidualMeter& after) {
  ResidualMeter settling;
  ResidualMeter& meter = frames > 2 * ModalAccumulator::settling_frames ? after : settling;
  const std::size_t count = modes.size() / check_frames;
  double sum = 0;
  for (std::size_t frame = 0; frame < check_frames; ++frame) sum += meter.add(modes.subspan(frame * count, count));
  return sum / check_frames;
}

/// Returns why the parameters cannot stay, or nothing. `meter` receives the residual with them.
std::string follow_residual(const ModalAccumulator& accumulator, analysis::TelemetrySource& source,
                            const Parameters& tuned, std::uint64_t first_version, ResidualMeter& meter) {
  const analysis::ModalProjector projector(accumulator.modes().reconstructor);
  std::uint64_t version = first_version;
  std::size_t frames = 0;
  std::size_t unsent = 0;
  std::vector<float> slopes;
  std::vector<float> modes;
  while (meter.runs() < trial_runs) {
    const auto entry = source.next();
    if (!entry) return "the trial was cut short";
    const EntryHead& head = entry->head;
    if (head.outcome != Outcome::sent) {
      unsent += head.count;
      if (unsent > trial_runs * ResidualMeter::run_frames) return "most frames were held or dropped";
      continue;
    }
    if (head.version < first_version) continue;
    if (head.mode != LoopMode::closed) return "the loop did not stay closed";
    if (std::exchange(version, head.version) != head.version) {
      const auto now = source.parameters(version);
      if (now && !has_same_law(source.system(), *now, tuned)) return "somebody else changed the control law";
    }
    slopes.insert(slopes.end(), entry->slopes.begin(), entry->slopes.end());
    if (++frames % check_frames != 0) continue;
    projector.project(slopes, modes);
    slopes.clear();
    const double factor = recent_variance(modes, frames, meter) / accumulator.residual().worst_run();
    if (!(factor < runaway_factor))
      return fmt::format("the residual ran away, to {:.3g} times its rms within {} frames", std::sqrt(factor), frames);
  }
  const analysis::Estimate before = accumulator.residual().variance();
  const analysis::Estimate after = meter.variance();
  if (after.value <= (1 + tolerated_growth) * before.value + 2 * std::hypot(before.error, after.error)) return "";
  return fmt::format("the measured residual grew by {:.1f}% in rms", 100 * (std::sqrt(after.value / before.value) - 1));
}

}  // namespace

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

TrialResult run_trial(const control::Client& client, const analysis::Loop& loop, const ModalAccumulator& accumulator,
                      const Parameters& tuned) {
  const TemporaryFolder uploads;
  const auto forward = settings_of(loop.system, tuned, uploads.path() / "tuned-matrix.fits");
  const auto back = settings_of(loop.system, *loop.parameters, uploads.path() / "earlier-matrix.fits");
  const auto source = analysis::open_controller(client, false);
  // So that frames are known to come, and none of the trial's is missed.
  const auto newest = source->next();
  if (!newest) return {TrialResult::Kind::overruled, "the run has ended, or a signal has come"};
  static_cast<void>(source->parameters(newest->head.version));
  const auto present = source->main_parameters({});
  if (!has_same_law(loop.system, *present, *loop.parameters))
    return {TrialResult::Kind::overruled, "somebody else changed the control law"};
  if (present->mode != LoopMode::closed) return {TrialResult::Kind::overruled, "the loop is no longer closed"};

  TrialResult trial_result{.version = nlohmann::json::parse(client.set(forward)).at("version")};
  try {
    ResidualMeter after;
    trial_result.reason = follow_residual(accumulator, *source, tuned, trial_result.version, after);
    if (after.runs() >= trial_runs) trial_result.variance = after.variance();
  } catch (const std::exception& error) {
    trial_result.reason = error.what();
  }
  if (trial_result.reason.empty()) return trial_result;

  try {
    const bool is_ours =
        nlohmann::json::parse(client.status()).at("version") <= trial_result.version ||
        has_same_law(loop.system, *analysis::open_controller(client, false)->main_parameters({}), tuned);
    trial_result.kind = is_ours ? TrialResult::Kind::reverted : TrialResult::Kind::overruled;
    if (is_ours) static_cast<void>(client.set(back, true));
  } catch (const Error& error) {
    throw Error(
        fmt::format("{}, and the earlier parameters could not be put back: {}", trial_result.reason, error.what()),
        "if the controller still runs, it has the new ones: see tau0 ctl status");
  }
  return trial_result;
}

}  // namespace tau0::tuning
