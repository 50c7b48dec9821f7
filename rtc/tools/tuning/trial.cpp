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

class Trial {
 public:
  Trial(const ModalAccumulator& accumulator, analysis::TelemetrySource& source, const Parameters& tuned,
        std::uint64_t version)
      : before_(accumulator.residual()),
        projector_(accumulator.modes().reconstructor),
        source_(source),
        tuned_(tuned),
        first_version_(version),
        version_(version) {}

  /// Returns why the parameters cannot stay, or nothing.
  std::string run() {
    std::size_t unsent = 0;
    while (after_.runs() < trial_runs) {
      const auto entry = source_.next();
      if (!entry) return "the trial was cut short";
      const EntryHead& head = entry->head;
      if (head.outcome != Outcome::sent) {
        unsent += head.count;
        if (unsent > trial_runs * ResidualMeter::run_frames) return "most frames were held or dropped";
        continue;
      }
      if (head.version < first_version_) continue;
      if (head.mode != LoopMode::closed) return "the loop did not stay closed";
      if (head.version != version_) {
        const auto now = source_.parameters(version_ = head.version);
        if (now && !has_same_law(source_.system(), *now, tuned_)) return "somebody else changed the control law";
      }
      slopes_.insert(slopes_.end(), entry->slopes.begin(), entry->slopes.end());
      if (++frames_ % check_frames != 0) continue;
      if (const double factor = recent_variance() / before_.worst_run(); !(factor < runaway_factor))
        return fmt::format("the residual ran away, to {:.3g} times its rms within {} frames", std::sqrt(factor),
                           frames_);
    }
    const analysis::Estimate before = before_.variance();
    const analysis::Estimate after = after_.variance();
    if (after.value <= (1 + tolerated_growth) * before.value + 2 * std::hypot(before.error, after.error)) return "";
    return fmt::format("the measured residual grew by {:.1f}% in rms",
                       100 * (std::sqrt(after.value / before.value) - 1));
  }

  [[nodiscard]] std::optional<analysis::Estimate> variance() const {
    return after_.runs() < trial_runs ? std::nullopt : std::optional(after_.variance());
  }

 private:
  double recent_variance() {
    projector_.project(slopes_, modes_);
    slopes_.clear();
    ResidualMeter settling;
    ResidualMeter& meter = frames_ > 2 * ModalAccumulator::settling_frames ? after_ : settling;
    const std::size_t count = modes_.size() / check_frames;
    double sum = 0;
    for (std::size_t frame = 0; frame < check_frames; ++frame)
      sum += meter.add(std::span(modes_).subspan(frame * count, count));
    return sum / check_frames;
  }

  const ResidualMeter& before_;
  ResidualMeter after_;
  analysis::ModalProjector projector_;
  analysis::TelemetrySource& source_;
  const Parameters& tuned_;
  std::uint64_t first_version_;
  std::uint64_t version_;
  std::size_t frames_ = 0;
  std::vector<float> slopes_, modes_;
};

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
  const auto present = source->main_parameters();
  if (!has_same_law(loop.system, *present, *loop.parameters))
    return {TrialResult::Kind::overruled, "somebody else changed the control law"};
  if (present->mode != LoopMode::closed) return {TrialResult::Kind::overruled, "the loop is no longer closed"};

  TrialResult trial_result{.version = nlohmann::json::parse(client.set(forward)).at("version")};
  try {
    Trial trial(accumulator, *source, tuned, trial_result.version);
    trial_result.reason = trial.run();
    trial_result.variance = trial.variance();
  } catch (const std::exception& error) {
    trial_result.reason = error.what();
  }
  if (trial_result.reason.empty()) return trial_result;

  try {
    const bool is_ours = nlohmann::json::parse(client.status()).at("version") <= trial_result.version ||
                         has_same_law(loop.system, *analysis::open_controller(client, false)->main_parameters(), tuned);
    trial_result.kind = is_ours ? TrialResult::Kind::reverted : TrialResult::Kind::overruled;
    if (is_ours) static_cast<void>(client.set(back));
  } catch (const Error& error) {
    throw Error(
        fmt::format("{}, and the earlier parameters could not be put back: {}", trial_result.reason, error.what()),
        "if the controller still runs, it has the new ones: see tau0 ctl status");
  }
  return trial_result;
}

}  // namespace tau0::tuning
