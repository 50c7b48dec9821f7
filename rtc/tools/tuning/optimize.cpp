#include "rtc/tools/tuning/optimize.hpp"

#include <fmt/core.h>

#include "rtc/base/console.hpp"
#include "rtc/base/stop_signal.hpp"
#include "rtc/formats/arrays/output.hpp"
#include "rtc/formats/arrays/result_files.hpp"
#include "rtc/tools/analysis/model_check.hpp"
#include "rtc/tools/reconstruction/inputs.hpp"
#include "rtc/tools/tuning/trial.hpp"
#include "rtc/tools/tuning/tuned_parameters.hpp"

namespace tau0::tuning {
namespace {

using analysis::Json;
using analysis::rounded;

constexpr int optimize_format = 1;
constexpr std::size_t least_design_points = 256;
constexpr double most_saturated_share = 0.5;
constexpr std::uint64_t live_tuning_frames = 6000;
constexpr const char* delay_hint = "give --delay FRAMES, from tau0 calibrate delay; or --optics FILE";
constexpr int most_failed_trials = 3;       // In a row.
constexpr double widest_delay_range = 0.5;  // In frames.

std::string table_line(const std::string& label, const std::string& text) {
  return fmt::format("{:<12} {}\n", label, text);
}

/// It also prepares the accumulator, so that each tuned mode's spectrum is what that mode adds to the wavefront's.
TunableLaw prepare_modes(const analysis::Loop& loop, analysis::ModalAccumulator& accumulator, double full_gain) {
  TunableLaw law{modal_law_of(loop, accumulator.modes())};
  law.trims = trims_of(loop, law, full_gain);
  std::vector<std::size_t> tuned;
  for (std::size_t mode = 0; mode < loop.system.modes; ++mode) {
    if (law.trims[mode] > 0) tuned.push_back(mode);
  }
  if (!tuned.empty()) accumulator.use_orthogonal(tuned);
  return law;
}

/// One round: from telemetry to a proposal, its trial, its summary and its files.
class Optimizer {
 public:
  /// Reads the input, which must outlive this, to its end. Throws InputError if it supports no proposal. For
  /// `full_gain`, see `trims_of`.
  Optimizer(analysis::TelemetryReader& input, const OptimizeOptions& options, double full_gain)
      : loop_(input.loop()),
        accumulator_(loop_),
        law_(prepare_modes(loop_, accumulator_, full_gain)),
        baseline_(loop_, accumulator_.modes(), law_.trims),
        spectra_(measure(input, options.applies)),
        saturation_(saturation_in(input.counts())),
        notch_obstacle_(obstacle_to_notches(loop_, law_)),
        designer_(spectra_.open_loop, spectra_.aliasing, find_peaks(spectra_.open_loop).vibrations, law_,
                  {options.tuning.margin, saturation_.empty() && notch_obstacle_.empty() ? options.tuning.notches : 0,
                   has_history(loop_.system, *loop_.parameters)}),
        in_force_(designer_.assess_in_force()),
        proposal_(designer_.propose()),
        tuned_(with_design(loop_, accumulator_.modes(), law_, proposal_.best, spectra_.optical_gain)),
        limits_(loop_.assumptions) {
    const analysis::FrameCounts& counts = input.counts();
    if (counts.gaps + counts.bridged > 0)
      limits_.push_back(
          fmt::format("the telemetry has {} gaps, and {} frames were filled in", counts.gaps, counts.bridged));
    if (!saturation_.empty()) {
      limits_.push_back(saturation_ +
                        ": the residuals above leave that out, and there is no new notch, which would make it worse");
    } else if (!notch_obstacle_.empty() && options.tuning.notches > 0 && !designer_.vibrations().empty()) {
      limits_.push_back("there is no new notch, since " + notch_obstacle_);
    }
    const auto trimmed = std::ranges::count_if(law_.trims, [](double trim) { return trim != 0 && trim != 1; });
    if (trimmed > 0) {
      limits_.push_back(fmt::format(
          "{} modes were turned up or down, by a block, a mirror or the loop gain: that stays, on top of the gains "
          "above, and the residuals above leave it out",
          trimmed));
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
    return trial_result_.emplace(
        run_trial(client, loop_, baseline_, tuned_, std::max(designer_.expected_ratio(proposal_.best), 1.0)));
  }

  [[nodiscard]] std::string summary() const {
    const Design& best = proposal_.best;
    const auto describe = [&](const Design& design) {
      std::vector<double> tuned;
      for (std::size_t mode = 0; mode < design.gains.size(); ++mode) {
        if (law_.trims[mode] > 0) tuned.push_back(design.gains[mode]);
      }
      const auto [lowest, highest] = std::ranges::minmax(tuned);
      const std::string gains = highest < 1.05 * lowest ? fmt::format("gain {:.2g}", (lowest + highest) / 2)
                                                        : fmt::format("gains {:.2g} to {:.2g}", lowest, highest);
      return fmt::format("{}, margin {:.2f}: {}", gains, design.margin, rms_text(design.variance));
    };
    std::string text =
        table_line("modes", fmt::format("{}, in channels of {:.2g} Hz, with a delay of {:g} frames", best.gains.size(),
                                        spectra_.open_loop.channel_hz, law_.delay_frames()));
    if (const auto left_out = std::ranges::count(law_.trims, 0.0); left_out > 0)
      text += table_line(
          "not tuned",
          fmt::format("{} of them, which are open or have a gain of 0; the residuals leave them out", left_out));
    if (spectra_.optical_gain != 1)
      text += table_line("sensor",
                         fmt::format("it has {:.2f} times the gain that the loop allows for, which those below include",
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
      const double variance = measured.value / std::pow(spectra_.optical_gain, 2);
      return true_rms(variance) > 0 ? rms_text(variance) : "less than the round's noise";
    };
    return table_line(
        "applied", fmt::format("version {}: {}the measured residual went from {} to {}", trial_result_->version,
                               trial_result_->reason.empty() ? "" : "the seeing has changed; in the new seeing, ",
                               text(trial_result_->before), text(trial_result_->after.value_or(analysis::Estimate{}))));
  }

  /// Writes optimize.json and the arrays, and returns the words that `tau0 ctl set` needs to apply them.
  [[nodiscard]] std::vector<std::string> write(const std::filesystem::path& folder) const {
    std::vector<std::string> words;
    for (const Setting& setting : settings_of(loop_.system, *loop_.parameters, tuned_, folder))
      words.push_back(setting.key + "=" + (setting.upload.empty() ? setting.text : setting.upload.string()));
    reconstruction::write_transposed(folder / "tuned-modes.fits", accumulator_.modes().shapes,
                                     "modes: actuators x modes");
    const auto json_of = [&](const Design& design) {
      return Json{{"residual_rms", rounded(true_rms(design.variance))},
                  {"margin", rounded(design.margin)},
                  {"numerator", designer_.first_filter(design).numerator},
                  {"denominator", designer_.first_filter(design).denominator},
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
                       {"before_rms", measured(trial_result_->before)},
                       {"after_rms", trial_result_->after ? measured(*trial_result_->after) : Json()}};
    }
    write_text(folder / "optimize.json", json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
    return words;
  }

 private:
  /// Reads the input. It sets `check_`, and corrects `law_` for the optical gain.
  analysis::ModalSpectra measure(analysis::TelemetryReader& input, bool is_for_trial) {
    while (const analysis::Block* block = input.next()) {
      accumulator_.add(*block);
      if (is_for_trial) baseline_.add(*block);
    }
    const analysis::FrameCounts& counts = input.counts();
    if (static_cast<double>(counts.saturated) > most_saturated_share * static_cast<double>(counts.used)) {
      throw InputError(fmt::format("a mirror was saturated in {} of {} frames, so the loop was not linear, and its "
                                   "spectra do not tell what a gain would do",
                                   counts.saturated, counts.used),
                       "raise the mirror's limit, offload it, or lower the gain if the loop is unstable");
    }
    analysis::ModalSpectra spectra = accumulator_.spectra(least_design_points);
    if (accumulator_.is_closed() && accumulator_.has_one_law()) check_ = check_model(spectra, law_);
    // A zonal loop's gains end up in its matrix, which outlasts the star: it gets no more for a sensor that has lost
    // gain.
    const double optical_gain =
        loop_.system.modes > 0 ? check_.significant_gain() : std::max(check_.significant_gain(), 1.0);
    apply_optical_gain(spectra, law_, optical_gain);
    law_.recovery = std::max(1 / optical_gain, 1.0);
    for (std::size_t mode = 0; mode < law_.trims.size(); ++mode) {
      if (law_.trims[mode] == 0) std::ranges::fill(spectra.open_loop.power.row(mode), 0);
    }
    spectra.find_noise();
    return spectra;
  }

  /// Nothing if it was rare. A notch's filter magnifies what a limit cuts off a command.
  [[nodiscard]] std::string saturation_in(const analysis::FrameCounts& counts) const {
    if (100 * counts.saturated >= counts.used)
      return fmt::format("a mirror was saturated in {}% of the frames", 100 * counts.saturated / counts.used);
    const double percent = 100 * accumulator_.limited_share();
    return percent < 1 ? "" : fmt::format("a mode was at its limit in {:.0f}% of the frames", percent);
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
  TunableLaw law_;
  Baseline baseline_;
  analysis::ModelCheck check_;
  analysis::ModalSpectra spectra_;
  std::string saturation_;
  std::string notch_obstacle_;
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
