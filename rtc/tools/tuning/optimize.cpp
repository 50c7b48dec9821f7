#include "rtc/tools/tuning/optimize.hpp"

#include <fmt/core.h>

#include "rtc/base/console.hpp"
#include "rtc/base/stop_signal.hpp"
#include "rtc/formats/arrays/output.hpp"
#include "rtc/formats/arrays/result_files.hpp"
#include "rtc/tools/tuning/optimizer.hpp"

namespace tau0::tuning {
namespace {

constexpr std::uint64_t live_tuning_frames = 6000;
constexpr const char* delay_hint = "give --delay FRAMES, from tau0 calibrate delay; or --optics FILE";
constexpr int most_failed_trials = 3;       // In a row.
constexpr double widest_delay_range = 0.5;  // In frames.

std::string shell_word(const std::string& word) {
  if (word.find_first_of(" \t\n'\"\\$`&|;<>()[]{}*?!#~") == std::string::npos) return word;
  std::string quoted = "'";
  for (const char letter : word) quoted += letter == '\'' ? std::string(R"('\'')") : std::string(1, letter);
  return quoted + "'";
}

/// The folder of --out, if there is one. The rounds of one command replace each other's files.
class ProposalFolder {
 public:
  explicit ProposalFolder(const OptimizeOptions& options) : options_(options) {}

  void prepare() {
    if (!options_.out) return;
    with_context("--out", [&] {
      prepare_folder(*options_.out);
      if (!files_)
        files_ = ResultFiles(*options_.out, {"optimize.json", tuned_matrix_name, tuned_gains_name, "tuned-modes.fits"});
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
  folder.prepare();
  const Optimizer optimizer(input, options, input.loop().parameters->gain);
  print(optimizer.summary());
  const std::vector<std::string> words = folder.write(optimizer);
  if (!optimizer.is_worthwhile()) {
    print("the proposal does no better than the law in force\n");
  } else if (options.out) {
    std::string command =
        options.input.at ? fmt::format("tau0 ctl --at {} set", shell_word(*options.input.at)) : "tau0 ctl set";
    for (const std::string& word : words) command += fmt::format(" {}", shell_word(word));
    print("nothing was changed; this applies the proposal, without a trial:\n  " + command + "\n");
  } else {
    print("nothing was changed: --out DIR writes the proposal, and --at with --apply tries it\n");
  }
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
    full_gain_ = loop.parameters->gain;
    if (!loop.is_interaction_measured && loop.system.modes == 0) {
      throw InputError(
          "--apply needs the interaction matrix, since the reconstructor alone does not tell each mode's gain",
          "give --interaction FILE, from tau0 calibrate");
    }
    const bool knows_delay = options_.input.delay_frames || loop.has_mirror_model();
    if (!knows_delay && loop.system.modes == 0) throw InputError("--apply needs the loop's delay", delay_hint);
    folder_.prepare();
    if (!knows_delay) options_.input.delay_frames = measure_delay(options_.input);
  }

  /// Nothing if there was no trial.
  [[nodiscard]] std::optional<TrialResult> tune_once() const {
    analysis::TelemetryReader input(options_.input);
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

/// Returns false once the run has ended, or a signal asks for a stop.
bool wait_until_closed(const control::Client& client) {
  for (bool has_printed = false; !is_stop_requested(); nap_ns(100 * ns_per_ms)) {
    const auto status = nlohmann::json::parse(client.status());
    if (status.at("ended") == true) return false;
    if (status.at("loop") == "closed") return true;
    if (!std::exchange(has_printed, true)) print("waiting      for the loop to close\n");
  }
  return false;
}

void tune_continuously(const Tuner& tuner, const control::Client& client) {
  int failed_trials = 0;
  for (bool is_first = true; is_first || wait_until_closed(client); is_first = false) {
    try {
      const std::optional<TrialResult> trial = tuner.tune_once();
      if (!trial || trial->kind == TrialResult::Kind::kept) failed_trials = 0;
      if (trial && trial->is_worse) ++failed_trials;
    } catch (const InputError& error) {
      // The first round shows whether the arguments are good. Later ones may meet clouds.
      if (is_stop_requested()) break;
      if (is_first) throw;
      print(fmt::format("skipped      {}\n", error.what()));
      nap_ns(ns_per_s / 2);
    } catch (const Error& error) {
      if (std::string_view(error.what()) != "interrupted") throw;
    }
    if (failed_trials == most_failed_trials) {
      throw Error(fmt::format("{} proposals in a row failed their trial, so the loop is not as its model says",
                              most_failed_trials),
                  "measure the delay and the interaction matrix again, or raise --margin");
    }
  }
}

}  // namespace

bool optimize(OptimizeOptions options) {
  if (options.input.at && !options.input.frames) options.input.frames = live_tuning_frames;
  options.input.takes_history = options.input.first_frame.has_value();
  ProposalFolder folder(options);
  if (!options.applies) {
    propose_tuning(options, folder);
    return true;
  }

  if (!options.input.at || options.input.folder)
    throw InputError("--apply needs a running controller, and no recording", "give --at ADDRESS:PORT");
  if (options.input.first_frame) throw InputError("--apply works on the frames to come, so it takes no --first-frame");
  const control::Client client(*options.input.at, options.input.token_file);
  if (nlohmann::json::parse(client.status()).at("loop") != "closed")
    throw Error("the loop is not closed, so there is no residual to compare with", "tau0 ctl close");
  const Tuner tuner(options, client, folder);
  if (!options.is_continuous) return tuner.tune_once().value_or(TrialResult{}).kind == TrialResult::Kind::kept;
  tune_continuously(tuner, client);
  return true;
}

}  // namespace tau0::tuning
