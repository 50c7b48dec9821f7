#include "rtc/tools/tuning/optimize.hpp"

#include <fmt/format.h>

#include "rtc/base/console.hpp"
#include "rtc/base/stop_signal.hpp"
#include "rtc/formats/arrays/output.hpp"
#include "rtc/formats/arrays/result_files.hpp"
#include "rtc/tools/tuning/optimizer.hpp"
#include "rtc/tools/tuning/proposals.hpp"

namespace tau0::tuning {
namespace {

constexpr std::uint64_t live_tuning_frames = 6000;
constexpr double widest_delay_range = 0.5;  // In frames.

/// The folder of --out, if there is one. The rounds of one command replace each other's files.
class ProposalFolder {
 public:
  explicit ProposalFolder(const OptimizeOptions& options) : options_(options) {}

  void prepare() {
    if (!options_.out) return;
    with_context("--out", [&] {
      prepare_folder(*options_.out);
      if (!files_)
        files_ = ResultFiles(*options_.out, {optimize_name, tuned_matrix_name, tuned_gains_name, "tuned-modes.fits"});
    });
  }

  /// Returns what `Optimizer::write` does.
  std::vector<std::string> write(const Optimizer& optimizer) {
    std::vector<std::string> words;
    if (files_) files_->replace([&] { words = optimizer.write(*options_.out); });
    return words;
  }

 private:
  const OptimizeOptions& options_;
  std::optional<ResultFiles> files_;
};

void propose_tuning(const OptimizeOptions& options, ProposalFolder& folder) {
  analysis::TelemetryReader input(options.input);
  analysis::refuse_if(input.loop().obstacles.tuning);
  folder.prepare();
  const Optimizer optimizer(input, options, input.loop().parameters->gain);
  print(optimizer.summary());
  const std::vector<std::string> words = folder.write(optimizer);
  print(optimizer.is_worthwhile() ? how_to_apply(input.loop(), options.input.at, words)
                                  : "the proposal does no better than the law in force\n");
}

/// From a closed modal loop's next frames. Throws InputError unless they leave little doubt.
double measure_delay(const analysis::TelemetryOptions& options) {
  analysis::TelemetryReader input(options);
  analysis::ModalAccumulator accumulator(input.loop());
  const analysis::ModalLaw law = modal_law_of(input.loop(), accumulator.modes());
  while (const analysis::Block* block = input.next()) accumulator.add(*block);
  if (is_stop_requested()) throw Error("interrupted");
  const std::vector<double> delays = accumulator.is_closed() && accumulator.has_one_law()
                                         ? fitting_delays(accumulator.spectra(least_design_points), law)
                                         : std::vector<double>();
  if (delays.empty() || delays.back() - delays.front() > widest_delay_range) {
    throw InputError(
        "--apply needs the loop's delay, and this telemetry does not show it: that takes a steady law, and a star so "
        "faint that noise fills the upper frequencies",
        delay_hint);
  }
  const double delay = delays.back();  // The longest leaves the most margin.
  print(table_line("delay", fmt::format("{:g} frames, from the way in which the loop shapes the noise", delay)));
  return delay;
}

/// What stays from one round of --apply to the next.
class Tuner {
 public:
  /// A margin is only as good as the delay and the loop's gain that it was worked out for. So this throws InputError
  /// unless both are known.
  Tuner(OptimizeOptions options, const control::Client& client, ProposalFolder& folder)
      : options_(std::move(options)), client_(client), folder_(folder) {
    const analysis::Loop loop = analysis::TelemetryReader(options_.input).loop();
    analysis::require_own_filter(loop.system, *loop.parameters);
    full_gain_ = loop.parameters->gain;
    if (!loop.is_interaction_measured && loop.system.modes == 0) {
      throw InputError(
          "--apply needs the interaction matrix, since the reconstructor alone does not tell each mode's gain",
          "give --interaction FILE, from tau0 calibrate");
    }
    if (!loop.is_delay_stated && loop.system.modes == 0) throw InputError("--apply needs the loop's delay", delay_hint);
    folder_.prepare();
    if (!loop.is_delay_stated) options_.input.delay_frames = measure_delay(options_.input);
  }

  /// Nothing if there was no trial.
  [[nodiscard]] std::optional<TrialResult> tune_once() const {
    analysis::TelemetryReader input(options_.input);
    if (input.loop().parameters->predictor.is_on())
      throw Error("a predictor has been turned on, so the tuning of the integrator ends",
                  "--predictor keeps that one tuned");
    Optimizer optimizer(input, options_, full_gain_);
    if (is_stop_requested()) throw Error("interrupted");
    print(optimizer.summary());
    std::optional<TrialResult> trial;
    if (optimizer.is_worthwhile()) trial = optimizer.apply(client_);
    folder_.write(optimizer);
    print(trial ? optimizer.outcome() : "unchanged    the proposal does no better than the law in force\n");
    return trial;
  }

 private:
  OptimizeOptions options_;
  const control::Client& client_;
  ProposalFolder& folder_;
  /// If the operator later turns the loop gain down, the modal gains must not make up for that.
  double full_gain_ = 0;
};

}  // namespace

bool optimize(OptimizeOptions options) {
  if (options.input.at && !options.input.frames) options.input.frames = live_tuning_frames;
  options.input.takes_history = options.input.first_frame.has_value();
  ProposalFolder folder(options);
  if (!options.applies) {
    propose_tuning(options, folder);
    return true;
  }

  const control::Client client = client_for_trials(options.input);
  const Tuner tuner(options, client, folder);
  if (!options.is_continuous) return tuner.tune_once().value_or(TrialResult{}).kind == TrialResult::Kind::kept;
  int failed_trials = 0;
  repeat_rounds(client, [&] {
    const std::optional<TrialResult> trial = tuner.tune_once();
    if (!trial || trial->kind == TrialResult::Kind::kept) failed_trials = 0;
    return failed_trials += trial && trial->is_worse ? 1 : 0;
  });
  return true;
}

}  // namespace tau0::tuning
