#include "rtc/tools/tuning/trial.hpp"

#include <fmt/format.h>

#include "rtc/formats/arrays/output.hpp"
#include "rtc/tools/tuning/tuned_parameters.hpp"

namespace tau0::tuning {
namespace {

using analysis::Estimate;
using analysis::has_same_law;
using analysis::ModalAccumulator;
using analysis::ResidualMeter;
using Kind = TrialResult::Kind;

constexpr std::size_t trial_runs = 8;
constexpr std::size_t trial_frames = trial_runs * ResidualMeter::run_frames;
constexpr std::size_t check_frames = 16;   // So many frames are enough to show a loop that diverges.
constexpr double runaway_factor = 9;       // Over the worst run before.
constexpr double tolerated_growth = 0.01;  // Beside two standard deviations.
constexpr const char* changed_by_another = "somebody else changed the control law";

algebra::Dense tuned_rows(const analysis::Loop& loop, const analysis::Modes& modes, std::span<const double> trims) {
  const std::vector<double> optical_gains = analysis::optical_gains(*loop.parameters, modes.count());
  algebra::Dense rows = modes.reconstructor;
  for (std::size_t mode = 0; mode < rows.rows; ++mode)
    algebra::scale(rows.row(mode), trims[mode] > 0 ? 1 / optical_gains[mode] : 0);
  return rows;
}

/// Of the difference of two variances. A residual that drifts has a large error, which must not excuse its growth.
double steady_error(const Estimate& with_new, const Estimate& with_old) {
  constexpr double most_share = 0.05;
  return std::min(std::numbers::sqrt2 * std::min(with_new.error, with_old.error), most_share * with_old.value);
}

/// The residual's variance with one parameter set, or else why there is none.
struct Measurement {
  std::optional<Estimate> variance;
  std::string reason;
  bool ran_away = false;
};

class Trial {
 public:
  Trial(const control::Client& client, const analysis::Loop& loop, const Baseline& baseline, const Parameters& tuned,
        double expected_growth)
      : client_(client),
        system_(loop.system),
        baseline_(baseline),
        earlier_(*loop.parameters),
        tuned_(tuned),
        expected_growth_(expected_growth),
        forward_(settings_of(system_, earlier_, tuned_, forward_files_.path())),
        back_(settings_of(system_, tuned_, earlier_, back_files_.path())),
        source_(analysis::open_controller(client, false)) {}

  TrialResult run() {
    const ResidualMeter before = baseline_.meter();
    if (before.runs() < 2) return {Kind::overruled, "the loop did not stay closed"};
    TrialResult result{.before = before.variance()};
    if (result.reason = obstacle(); !result.reason.empty()) {
      result.kind = Kind::overruled;
      return result;
    }

    result.version = set(forward_, false);
    const Measurement with_new = measure(tuned_, result.version, expected_growth_ * before.worst_run());
    result.after = with_new.variance;
    if (result.after && !is_clearly_above(*result.after, result.before, steady_error(*result.after, result.before)))
      return result;
    result.is_worse = with_new.ran_away;
    result.reason = result.after ? fmt::format("the measured residual grew by {:.1f}% in rms",
                                               100 * (std::sqrt(result.after->value / result.before.value) - 1))
                                 : with_new.reason;
    const std::optional<std::uint64_t> restored = restore(result);
    result.kind = restored ? Kind::reverted : Kind::overruled;
    if (restored && result.after) compare_again(*restored, *result.after, result);
    return result;
  }

 private:
  [[nodiscard]] std::uint64_t set(std::span<const Setting> settings, bool is_forced) const {
    return nlohmann::json::parse(client_.set(settings, is_forced)).at("version");
  }

  /// `error` is that of their difference.
  [[nodiscard]] bool is_clearly_above(const Estimate& with_new, const Estimate& with_old, double error) const {
    return with_new.value > (expected_growth_ + tolerated_growth) * with_old.value + 2 * error;
  }

  /// Why the trial cannot begin, or nothing.
  std::string obstacle() {
    // So that frames are known to come, and none of the trial's is missed.
    const auto newest = source_->next();
    if (!newest) return "the run has ended, or a signal has come";
    static_cast<void>(source_->parameters(newest->head.version));
    const auto present = source_->main_parameters({});
    if (!has_same_law(system_, *present, earlier_)) return changed_by_another;
    return present->mode == LoopMode::closed ? "" : "the loop is no longer closed";
  }

  /// It never throws, so that the old parameters can be restored whatever happens.
  Measurement measure(const Parameters& law, std::uint64_t first_version, double worst_run) {
    try {
      return follow(law, first_version, worst_run);
    } catch (const std::exception& error) {
      return {.reason = error.what()};
    }
  }

  Measurement follow(const Parameters& law, std::uint64_t first_version, double worst_run) {
    ResidualMeter meter;
    std::uint64_t version = first_version;
    std::size_t frames = 0;
    std::size_t unsent = 0;
    std::vector<float> slopes;
    while (meter.runs() < trial_runs) {
      const auto entry = source_->next();
      if (!entry) return {.reason = "the trial was cut short"};
      const EntryHead& head = entry->head;
      if (head.outcome != Outcome::sent) unsent += head.count;
      if (unsent > trial_frames) return {.reason = "most frames were held or dropped"};
      if (head.outcome != Outcome::sent || head.version < first_version) continue;
      if (head.mode != LoopMode::closed) return {.reason = "the loop did not stay closed"};
      if (std::exchange(version, head.version) != head.version && !has_law(version, law))
        return {.reason = changed_by_another};
      slopes.insert(slopes.end(), entry->slopes.begin(), entry->slopes.end());
      if (++frames % check_frames != 0) continue;
      const std::vector<double> squares = baseline_.squares_of(std::exchange(slopes, {}));
      const double factor = std::reduce(squares.begin(), squares.end()) / check_frames / worst_run;
      if (!(factor < runaway_factor)) {
        return {.reason = fmt::format("the residual ran away, to {:.3g} times its rms within {} frames",
                                      std::sqrt(factor), frames),
                .ran_away = true};
      }
      if (frames <= 2 * ModalAccumulator::settling_frames) continue;
      for (const double square : squares) meter.add_square(square);
    }
    return {meter.variance()};
  }

  /// True also if that version is gone already: its successor will tell.
  bool has_law(std::uint64_t version, const Parameters& law) {
    const auto now = source_->parameters(version);
    return !now || has_same_law(system_, *now, law);
  }

  /// Returns the version that has the old parameters again; nothing if another client has set some of the same keys.
  [[nodiscard]] std::optional<std::uint64_t> restore(const TrialResult& result) const {
    try {
      const bool is_ours =
          nlohmann::json::parse(client_.status()).at("version") <= result.version ||
          is_still_set(system_, earlier_, tuned_, *analysis::open_controller(client_, false)->main_parameters({}));
      return is_ours ? std::optional(set(back_, true)) : std::nullopt;
    } catch (const Error& error) {
      throw Error(fmt::format("{}, and the earlier parameters could not be put back: {}", result.reason, error.what()),
                  "if the controller still runs, it has the new ones: see tau0 ctl status");
    }
  }

  /// The seeing may have made the residual grow. Then the old parameters now do no better than the new ones did.
  void compare_again(std::uint64_t restored_version, const Estimate& with_new, TrialResult& result) {
    const Measurement with_old = measure(earlier_, restored_version, HUGE_VAL);
    if (!with_old.variance) return;
    result.is_worse =
        is_clearly_above(with_new, *with_old.variance, std::hypot(with_new.error, with_old.variance->error));
    if (with_new.value > expected_growth_ * with_old.variance->value) return;
    if (!has_same_law(system_, *analysis::open_controller(client_, false)->main_parameters({}), earlier_)) return;
    result.version = set(forward_, false);
    result.kind = Kind::kept;
    result.reason += ", but no less with the old parameters";
    result.before = *with_old.variance;
  }

  const control::Client& client_;
  const System& system_;
  const Baseline& baseline_;
  const Parameters& earlier_;
  const Parameters& tuned_;
  double expected_growth_;
  TemporaryFolder forward_files_;
  TemporaryFolder back_files_;
  std::vector<Setting> forward_;
  std::vector<Setting> back_;
  std::unique_ptr<analysis::TelemetrySource> source_;
};

}  // namespace

Baseline::Baseline(const analysis::Loop& loop, const analysis::Modes& modes, std::span<const double> trims)
    : projector_(tuned_rows(loop, modes, trims)), modes_(modes.count()) {}

std::vector<double> Baseline::squares_of(std::span<const float> slopes) const {
  std::vector<float> modes;
  projector_.project(slopes, modes);
  std::vector<double> squares(modes.size() / modes_);
  for (std::size_t at = 0; at < modes.size(); ++at) squares[at / modes_] += double{modes[at]} * modes[at];
  return squares;
}

void Baseline::add(const analysis::Block& block) {
  if (block.parameters->mode != LoopMode::closed) {
    squares_.clear();
    closed_frames_ = 0;
    return;
  }
  for (const double square : squares_of(block.slopes)) {
    if (++closed_frames_ > ModalAccumulator::settling_frames) squares_.push_back(square);
    if (squares_.size() > trial_frames) squares_.pop_front();
  }
}

ResidualMeter Baseline::meter() const {
  ResidualMeter meter;
  for (const double square : squares_) meter.add_square(square);
  return meter;
}

TrialResult run_trial(const control::Client& client, const analysis::Loop& loop, const Baseline& baseline,
                      const Parameters& tuned, double expected_growth) {
  return Trial(client, loop, baseline, tuned, expected_growth).run();
}

}  // namespace tau0::tuning
