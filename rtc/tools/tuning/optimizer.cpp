#include "rtc/tools/tuning/optimizer.hpp"

#include <fmt/core.h>

#include <cmath>

#include "rtc/formats/arrays/output.hpp"
#include "rtc/tools/reconstruction/inputs.hpp"
#include "rtc/tools/tuning/tuned_parameters.hpp"

namespace tau0::tuning {
namespace {

using analysis::Json;
using analysis::rounded;

constexpr int optimize_format = 1;
constexpr std::size_t least_design_points = 256;
constexpr double most_saturated_share = 0.5;

/// A notch's filter magnifies what a limit cuts off a command.
bool is_near_limits(const analysis::FrameCounts& counts) {
  return 100 * counts.saturated >= counts.used;
}

std::string table_line(const std::string& label, const std::string& text) {
  return fmt::format("{:<12} {}\n", label, text);
}

}  // namespace

Optimizer::Optimizer(analysis::TelemetryReader& input, const DesignLimits& options)
    : loop_(input.loop()),
      accumulator_(loop_),
      law_(modal_law_of(loop_, accumulator_.modes())),
      spectra_(measure(input)),
      designer_(spectra_.open_loop, spectra_.aliasing, find_peaks(spectra_.open_loop).vibrations,
                {law_.delay_frames, options.margin, is_near_limits(input.counts()) ? 0 : options.notches,
                 has_history(loop_.system, *loop_.parameters) ? std::optional(law_.filter) : std::nullopt}),
      in_force_(designer_.assess(law_.filter, law_.gains)),
      proposal_(designer_.propose(law_.filter)),
      tuned_(with_design(loop_, accumulator_.modes(), law_, proposal_.best, spectra_.optical_gain)),
      limits_(loop_.assumptions) {
  const analysis::FrameCounts& counts = input.counts();
  if (counts.gaps + counts.bridged > 0)
    limits_.push_back(
        fmt::format("the telemetry has {} gaps, and {} frames were filled in", counts.gaps, counts.bridged));
  if (is_near_limits(counts)) {
    limits_.push_back(
        fmt::format("a mirror was saturated in {}% of the frames: the residuals above leave that out, and there is no "
                    "new notch, which would make it worse",
                    100 * counts.saturated / counts.used));
  }
  if (!accumulator_.has_one_law()) {
    limits_.emplace_back("the control law changed; the one in force is taken to be the first");
  } else if (!accumulator_.is_closed()) {
    limits_.emplace_back("the loop was open, so the sensor may have been beyond its linear range, and the delay of " +
                         fmt::format("{:g} frames could not be checked", law_.delay_frames));
  } else if (check_.warning) {
    limits_.push_back(*check_.warning);
  }
}

analysis::ModalSpectra Optimizer::measure(analysis::TelemetryReader& input) {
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

bool Optimizer::is_worthwhile() const {
  // A trial sees only the slopes, so it could not confirm a gain that shows in the wavefront alone.
  return designer_.is_clearly_better(proposal_.best, in_force_) && proposal_.best.measured < in_force_.measured;
}

const TrialResult& Optimizer::apply(const control::Client& client) {
  if (!accumulator_.is_closed())
    throw InputError("the loop is not closed, so there is no residual to compare with", "tau0 ctl close");
  if (!accumulator_.has_one_law())
    return trial_result_.emplace(TrialResult{TrialResult::Kind::overruled, "somebody else changed the control law"});
  return trial_result_.emplace(run_trial(client, loop_, accumulator_, tuned_));
}

double Optimizer::true_rms(double variance) const {
  return std::sqrt(std::max(variance - spectra_.total_noise.value, 0.0));
}

std::string Optimizer::rms_text(double variance) const {
  if (!std::isfinite(variance)) return "unstable";
  return fmt::format("{:.4g} {}rms", true_rms(variance), accumulator_.modes().is_in_nm ? "nm " : "");
}

std::string Optimizer::summary() const {
  const Design& best = proposal_.best;
  const auto describe = [&](const Design& design) {
    const auto [lowest, highest] = std::ranges::minmax(design.gains);
    const std::string gains = highest < 1.05 * lowest ? fmt::format("gain {:.2g}", (lowest + highest) / 2)
                                                      : fmt::format("gains {:.2g} to {:.2g}", lowest, highest);
    return fmt::format("{}, margin {:.2f}: {}", gains, design.margin, rms_text(design.variance));
  };
  std::string text =
      table_line("modes", fmt::format("{}, in channels of {:.2g} Hz, with a delay of {:g} frames", best.gains.size(),
                                      spectra_.open_loop.channel_hz, law_.delay_frames));
  if (spectra_.optical_gain != 1)
    text +=
        table_line("sensor", fmt::format("it has {:.2f} times the interaction matrix's gain, which those below include",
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

std::string Optimizer::outcome() const {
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

Json Optimizer::lines_json() const {
  auto list = Json::array();
  for (const SpectralLine& line : designer_.vibrations()) {
    list.emplace_back(Json{{"frequency_hz", json_of(line.frequency_hz)},
                           {"mode", line.stream},
                           {"new_notch", designer_.has_new_notch(proposal_.best, line)},
                           {"in_force_db", rounded(designer_.rejection_db(in_force_, line))},
                           {"proposed_db", rounded(designer_.rejection_db(proposal_.best, line))}});
  }
  return list;
}

std::vector<std::string> Optimizer::write(const std::filesystem::path& folder) const {
  std::vector<std::string> words;
  for (const Setting& setting : settings_of(loop_.system, tuned_, folder / "tuned-matrix.fits"))
    words.push_back(setting.key + "=" + (setting.upload.empty() ? setting.text : setting.upload.string()));
  reconstruction::write_transposed(folder / "tuned-modes.fits", accumulator_.modes().shapes,
                                   "modes: actuators x modes");
  const auto json_of = [&](const Design& design) {
    Json gains = Json::array();
    for (const double gain : design.gains) gains.push_back(rounded(gain));
    return Json{{"residual_rms", rounded(true_rms(design.variance))},
                {"margin", rounded(design.margin)},
                {"numerator", design.filter.numerator},
                {"denominator", design.filter.denominator},
                {"gains", std::move(gains)}};
  };
  Json json{{"format", optimize_format},
            {"source", loop_.source},
            {"unit", accumulator_.modes().is_in_nm ? "nm" : "command"},
            {"delay_frames", law_.delay_frames},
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

}  // namespace tau0::tuning
