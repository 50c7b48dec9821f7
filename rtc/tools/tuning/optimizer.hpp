// One round of tau0 optimize: from telemetry to a proposal, its trial, its summary and its files.
#pragma once

#include <fmt/format.h>

#include "rtc/formats/arrays/output.hpp"
#include "rtc/tools/analysis/model_check.hpp"
#include "rtc/tools/reconstruction/inputs.hpp"
#include "rtc/tools/tuning/optimize.hpp"
#include "rtc/tools/tuning/trial.hpp"
#include "rtc/tools/tuning/tuned_parameters.hpp"

namespace tau0::tuning {

using analysis::Json;
using analysis::rounded;

constexpr int optimize_format = 1;
constexpr std::size_t least_design_points = 256;
constexpr double most_saturated_share = 0.5;
constexpr double integrator_margin = 0.25;
constexpr double margin_for_assumed_delay = 0.35;  // That is 2 frames, and the loop is then stable with 3 as well.

inline std::string table_line(const std::string& label, const std::string& text) {
  return fmt::format("{:<12} {}\n", label, text);
}

/// It also prepares the accumulator, so that each tuned mode's spectrum is what that mode adds to the wavefront's.
inline TunableLaw prepare_modes(const analysis::Loop& loop, analysis::ModalAccumulator& accumulator, double full_gain) {
  TunableLaw law{modal_law_of(loop, accumulator.modes())};
  law.trims = trims_of(loop, law, full_gain);
  std::vector<std::size_t> tuned;
  for (std::size_t mode = 0; mode < loop.system.modes; ++mode) {
    if (law.trims[mode] > 0) tuned.push_back(mode);
  }
  if (!tuned.empty()) accumulator.use_orthogonal(tuned);
  const analysis::Modes& modes = accumulator.modes();
  law.matrix_gains = modes.relative_gains;
  algebra::scale(law.matrix_gains,
                 1 / std::ranges::max(tuned.empty() ? law.matrix_gains : picked(law.matrix_gains, tuned)));
  law.takes_one_gain = modes.mixed_gain.has_value();
  // Actuators that hardly reach the pupil have most of the commands' variance. The slopes' is nearer the wavefront's.
  for (std::size_t mode = 0; loop.system.modes == 0 && !modes.is_in_nm && mode < modes.count(); ++mode)
    law.weights.push_back(1 / algebra::dot(modes.reconstructor.row(mode), modes.reconstructor.row(mode)));
  return law;
}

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
                  design_limits(options)),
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
    if (law_.takes_one_gain) {
      limits_.emplace_back(
          "the matrix mixes the modes, as a regularised one does, and modal gains would undo that: it keeps its "
          "shape, and gets one gain. For modal gains, start from a plain inverse of the interaction matrix");
    }
    if (proposal_.is_held_by_margin) {
      limits_.emplace_back(
          "the single gain is the highest that has the margin: a lower --margin may give a smaller residual, with "
          "less room for an error in the delay or the sensor's gain");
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
      analysis::require_own_filter(loop_.system, *block->parameters);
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
    const double optical_gain = check_.significant_gain();
    apply_optical_gain(spectra, law_, optical_gain);
    // The shape that a mixing matrix has the most gain for is none of the modes.
    const analysis::Modes& modes = accumulator_.modes();
    law_.recovery = std::max(1 / optical_gain, 1.0) *
                    std::max(modes.mixed_gain.value_or(0) / std::ranges::max(modes.relative_gains), 1.0);
    for (std::size_t mode = 0; mode < law_.trims.size(); ++mode) {
      if (law_.trims[mode] == 0) std::ranges::fill(spectra.open_loop.power.row(mode), 0);
    }
    spectra.find_noise();
    return spectra;
  }

  [[nodiscard]] DesignLimits design_limits(const OptimizeOptions& options) const {
    DesignLimits limits{options.tuning.margin.value_or(usual_margin),
                        saturation_.empty() && notch_obstacle_.empty() ? options.tuning.notches : 0,
                        has_history(loop_.system, *loop_.parameters)};
    // A sensor whose lost gain is made up for may win it back, and an open loop shows no error of the model.
    const bool is_compensated =
        std::ranges::any_of(loop_.parameters->modal.optical_gain, [](float gain) { return gain < 1; });
    if (options.tuning.margin || is_compensated || check_.warning || !accumulator_.is_closed()) return limits;
    limits.integrator_margin = loop_.is_delay_stated ? integrator_margin : margin_for_assumed_delay;
    return limits;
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

}  // namespace tau0::tuning
