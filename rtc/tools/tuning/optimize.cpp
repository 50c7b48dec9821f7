#include "rtc/tools/tuning/optimize.hpp"

#include <fmt/core.h>

#include "rtc/base/console.hpp"
#include "rtc/base/stop_signal.hpp"
#include "rtc/formats/arrays/output.hpp"
#include "rtc/formats/arrays/result_files.hpp"
#include "rtc/tools/analysis/model_check.hpp"
#include "rtc/tools/reconstruction/inputs.hpp"
#include "rtc/tools/tuning/trial.hpp"

namespace tau0::tuning {
namespace {

using analysis::Json;
using analysis::rounded;

constexpr int optimize_format = 1;
constexpr std::size_t least_design_points = 256;
constexpr double most_saturated_share = 0.5;
constexpr std::uint64_t live_tuning_frames = 6000;
constexpr int most_failed_trials = 3;  // In a row.

/// A notch's filter magnifies what a limit cuts off a command.
bool is_near_limits(const analysis::FrameCounts& counts) {
  return 100 * counts.saturated >= counts.used;
}

std::string table_line(const std::string& label, const std::string& text) {
  return fmt::format("{:<12} {}\n", label, text);
}

/// One round: from telemetry to a proposal, its trial, its summary and its files.
class Optimizer {
 public:
  /// Reads the input, which must outlive this, to its end. Throws InputError if it supports no proposal.
  Optimizer(analysis::TelemetryReader& input, const DesignLimits& options)
      : loop_(input.loop()),
        accumulator_(loop_),
        law_(modal_law_of(loop_, accumulator_.modes())),
        spectra_(measure(input)),
        designer_(spectra_.open_loop, spectra_.aliasing, find_peaks(spectra_.open_loop).vibrations,
                  {law_.delay_frames(), options.margin, is_near_limits(input.counts()) ? 0 : options.notches,
                   has_history(loop_.system, *loop_.parameters) ? std::optional(law_.dynamics.front().filter)
                                                                : std::nullopt}),
        in_force_(designer_.assess(law_.dynamics.front().filter, law_.gains)),
        proposal_(designer_.propose(law_.dynamics.front().filter)),
        tuned_(with_design(loop_, accumulator_.modes(), law_, proposal_.best, spectra_.optical_gain)),
        limits_(loop_.assumptions) {
    const analysis::FrameCounts& counts = input.counts();
    if (counts.gaps + counts.bridged > 0)
      limits_.push_back(
          fmt::format("the telemetry has {} gaps, and {} frames were filled in", counts.gaps, counts.bridged));
    if (is_near_limits(counts)) {
      limits_.push_back(fmt::format(
          "a mirror was saturated in {}% of the frames: the residuals above leave that out, and there is no "
          "new notch, which would make it worse",
          100 * counts.saturated / counts.used));
    }
    if (!accumulator_.has_one_law()) {
      limits_.emplace_back("the control law changed; the one in force is taken to be the first");
    } else if (!accumulator_.is_closed()) {
      limits_.emplace_back("the loop was open, so the sensor may have been beyond its linear range, and the delay of " +
                           fmt::format("{:g} frames could not be checked", law_.delay_frames()));
    } else if (check_.warning) {
      limits_.push_back(*check_.warning);
    }
  }

  /// Whether the proposal is expected to do clearly better than the law in force.
  [[nodiscard]] bool is_worthwhile() const {
    // A trial sees only the slopes, so it could not confirm a gain that shows in the wavefront alone.
    return designer_.is_clearly_better(proposal_.best, in_force_) && proposal_.best.measured < in_force_.measured;
  }

  /// Throws InputError unless the loop was closed, with one law throughout.
  const TrialResult& apply(const control::Client& client) {
    if (!accumulator_.is_closed())
      throw InputError("the loop is not closed, so there is no residual to compare with", "tau0 ctl close");
    if (!accumulator_.has_one_law())
      return trial_result_.emplace(TrialResult{TrialResult::Kind::overruled, "somebody else changed the control law"});
    return trial_result_.emplace(run_trial(client, loop_, accumulator_, tuned_));
  }

  [[nodiscard]] std::string summary() const {
    const Design& best = proposal_.best;
    const auto describe = [&](const Design& design) {
      const auto [lowest, highest] = std::ranges::minmax(design.gains);
      const std::string gains = highest < 1.05 * lowest ? fmt::format("gain {:.2g}", (lowest + highest) / 2)
                                                        : fmt::format("gains {:.2g} to {:.2g}", lowest, highest);
      return fmt::format("{}, margin {:.2f}: {}", gains, design.margin, rms_text(design.variance));
    };
    std::string text =
        table_line("modes", fmt::format("{}, in channels of {:.2g} Hz, with a delay of {:g} frames", best.gains.size(),
                                        spectra_.open_loop.channel_hz, law_.delay_frames()));
    if (spectra_.optical_gain != 1)
      text += table_line("sensor",
                         fmt::format("it has {:.2f} times the interaction matrix's gain, which those below include",
                                     spectra_.optical_gain));
    text += table_line("in force", describe(in_force_)) + table_line("single gain", describe(proposal_.single)) +
            table_line("proposed", describe(best));
    for (const SpectralLine& line : designer_.vibrations()) {
      text += table_line(
          designer_.has_new_notch(best, line) ? "notch" : "vibration",
          fmt::format("{:.1f} Hz, most in mode {}: from {:+.1f} to {:+.1f} dB", line.frequency_hz.value, line.stream,
                      designer_.rejection_db(in_force_, line), designer_.rejection_db(best, line)));
    }
    for (const std::string& limit : limits_) text += "limit: " + limit + "\n";
    return text;
  }

  /// Of `apply`.
  [[nodiscard]] std::string outcome() const {
    if (!trial_result_) return "";
    if (trial_result_->kind == TrialResult::Kind::reverted) return table_line("went back", trial_result_->reason);
    if (trial_result_->kind == TrialResult::Kind::overruled) return table_line("gave way", trial_result_->reason);
    const auto text = [&](const analysis::Estimate& measured) {
      return rms_text(measured.value / std::pow(spectra_.optical_gain, 2));
    };
    return table_line("applied", fmt::format("version {}: the measured residual went from {} to {}",
                                             trial_result_->version, text(accumulator_.residual().variance()),
                                             text(trial_result_->variance.value_or(analysis::Estimate{}))));
  }

  /// Writes optimize.json and the arrays, and returns the words that `tau0 ctl set` needs to apply them.
  [[nodiscard]] std::vector<std::string> write(const std::filesystem::path& folder) const {
    std::vector<std::string> words;
    for (const Setting& setting : settings_of(loop_.system, tuned_, folder / "tuned-matrix.fits"))
      words.push_back(setting.key + "=" + (setting.upload.empty() ? setting.text : setting.upload.string()));
    reconstruction::write_transposed(folder / "tuned-modes.fits", accumulator_.modes().shapes,
                                     "modes: actuators x modes");
    const auto json_of = [&](const Design& design) {
      return Json{{"residual_rms", rounded(true_rms(design.variance))},
                  {"margin", rounded(design.margin)},
                  {"numerator", design.filter.numerator},
                  {"denominator", design.filter.denominator},
                  {"gains", mapped(design.gains, rounded)}};
    };
    Json json{{"format", optimize_format},
              {"source", loop_.source},
              {"unit", accumulator_.modes().is_in_nm ? "nm" : "command"},
              {"delay_frames", law_.delay_frames()},
              {"optical_gain", rounded(spectra_.optical_gain)},
              {"limits", limits_},
              {"worthwhile", is_worthwhile()},
              {"trial", nullptr},
              {"settings", words},
              {"vibrations", lines_json()},
              {"in_force", json_of(in_force_)},
              {"single", json_of(proposal_.single)},
              {"proposed", json_of(proposal_.best)}};
    if (trial_result_) {
      constexpr std::array outcomes{"kept", "went back", "gave way"};
      const auto measured = [&](const analysis::Estimate& variance) {
        return analysis::json_of(rms_of(spectra_.wavefront_variance(variance)));
      };
      json["trial"] = {{"outcome", outcomes.at(static_cast<std::size_t>(trial_result_->kind))},
                       {"reason", trial_result_->reason},
                       {"version", trial_result_->version},
                       {"before_rms", measured(accumulator_.residual().variance())},
                       {"after_rms", trial_result_->variance ? measured(*trial_result_->variance) : Json()}};
    }
    write_text(folder / "optimize.json", json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
    return words;
  }

 private:
  /// Reads the input. It sets `check_`, and scales the gains of `law_`.
  analysis::ModalSpectra measure(analysis::TelemetryReader& input) {
    if (loop_.system.modes > 0) throw InputError("a modal loop cannot be tuned yet");
    while (const analysis::Block* block = input.next()) accumulator_.add(*block);
    const analysis::FrameCounts& counts = input.counts();
    if (static_cast<double>(counts.saturated) > most_saturated_share * static_cast<double>(counts.used)) {
      throw InputError(fmt::format("a mirror was saturated in {} of {} frames, so the loop was not linear, and its "
                                   "spectra do not tell what a gain would do",
                                   counts.saturated, counts.used),
                       "raise the mirror's limit, offload it, or lower the gain if the loop is unstable");
    }
    analysis::ModalSpectra spectra = accumulator_.spectra(least_design_points);
    if (accumulator_.is_closed() && accumulator_.has_one_law()) check_ = check_model(spectra, law_);
    // A sensor that has lost gain may win it back, so the margin does not count on that.
    apply_optical_gain(spectra, law_, std::max(check_.significant_gain(), 1.0));
    return spectra;
  }

  /// Of a measured residual's variance: the rms without the sensor's noise.
  [[nodiscard]] double true_rms(double variance) const {
    return std::sqrt(std::max(variance - spectra_.total_noise.value, 0.0));
  }

  [[nodiscard]] std::string rms_text(double variance) const {
    if (!std::isfinite(variance)) return "unstable";
    return fmt::format("{:.4g} {}rms", true_rms(variance), accumulator_.modes().is_in_nm ? "nm " : "");
  }

  [[nodiscard]] Json lines_json() const {
    return mapped(designer_.vibrations(), [&](const SpectralLine& line) {
      return Json{{"frequency_hz", json_of(line.frequency_hz)},
                  {"mode", line.stream},
                  {"new_notch", designer_.has_new_notch(proposal_.best, line)},
                  {"in_force_db", rounded(designer_.rejection_db(in_force_, line))},
                  {"proposed_db", rounded(designer_.rejection_db(proposal_.best, line))}};
    });
  }

  const analysis::Loop& loop_;
  analysis::ModalAccumulator accumulator_;
  analysis::ModalLaw law_;
  analysis::ModelCheck check_;
  analysis::ModalSpectra spectra_;
  Designer designer_;
  Design in_force_;
  Proposal proposal_;
  Parameters tuned_;
  std::vector<std::string> limits_;
  std::optional<TrialResult> trial_result_;
};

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
      if (!files_) files_ = ResultFiles(*options_.out, {"optimize.json", "tuned-matrix.fits", "tuned-modes.fits"});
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
  const Optimizer optimizer(input, options.tuning);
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

// A margin is only as good as the delay and the loop's gain that it was worked out for.
void require_measured_model(const OptimizeOptions& options, const analysis::Loop& loop) {
  if (!loop.is_interaction_measured) {
    throw InputError(
        "--apply needs the interaction matrix, since the reconstructor alone does not tell each mode's gain",
        "give --interaction FILE, from tau0 calibrate");
  }
  if (!options.input.delay_frames && !loop.has_mirror_model())
    throw InputError("--apply needs the loop's delay",
                     "give --delay FRAMES, from tau0 calibrate delay; or --optics FILE");
}

/// Nothing if there was no trial.
std::optional<TrialResult::Kind> tune_once(const OptimizeOptions& options, const control::Client& client,
                                           ProposalFolder& folder) {
  analysis::TelemetryReader input(options.input);
  require_measured_model(options, input.loop());
  folder.prepare();
  Optimizer optimizer(input, options.tuning);
  if (is_stop_requested()) throw Error("interrupted");
  print(optimizer.summary());
  std::optional<TrialResult::Kind> kind;
  if (optimizer.is_worthwhile()) kind = optimizer.apply(client).kind;
  folder.write(optimizer);
  print(kind ? optimizer.outcome() : "unchanged    the proposal does no better than the law in force\n");
  return kind;
}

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

void tune_continuously(const OptimizeOptions& options, const control::Client& client, ProposalFolder& folder) {
  int failed_trials = 0;
  for (bool is_first = true; is_first || wait_until_closed(client); is_first = false) {
    try {
      const auto kind = tune_once(options, client, folder);
      failed_trials = kind == TrialResult::Kind::reverted ? failed_trials + 1 : 0;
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
  if (!options.is_continuous)
    return tune_once(options, client, folder).value_or(TrialResult::Kind::kept) == TrialResult::Kind::kept;
  tune_continuously(options, client, folder);
  return true;
}

}  // namespace tau0::tuning
