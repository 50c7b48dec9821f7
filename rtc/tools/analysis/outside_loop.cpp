#include "rtc/tools/analysis/outside_loop.hpp"

#include <fmt/format.h>

#include <cfloat>
#include <cmath>

#include "rtc/base/memory_check.hpp"
#include "rtc/base/ranges.hpp"
#include "rtc/tools/analysis/delay_fit.hpp"
#include "rtc/tools/analysis/modes.hpp"
#include "rtc/tools/analysis/outside_law.hpp"

namespace tau0::analysis {
namespace {

constexpr double usual_loop_gain = 0.35;
constexpr double usual_leak = 0.01;
constexpr double usual_delay_frames = 2;

double squared_distance(std::span<const double> one, std::span<const double> other) {
  return algebra::dot(one, one) - 2 * algebra::dot(one, other) + algebra::dot(other, other);
}

double variance_of(const algebra::Dense& centred) {
  return algebra::dot(centred.values, centred.values) / static_cast<double>(centred.rows);
}

SharedArray shared_floats(const algebra::Dense& matrix) {
  return std::make_shared<const std::vector<float>>(matrix.values.begin(), matrix.values.end());
}

/// The strongest patterns in these frames, as responses whose singular modes have an rms slope of 1.
algebra::Dense principal_components(const algebra::Dense& frames) {
  constexpr std::size_t most_components = 40;
  auto [values, vectors] = algebra::eigensystem(product(frames, transposed(frames)));
  if (!(values[0] > 0)) throw InputError("the slopes do not change", "check that there is light");
  const auto count = std::ranges::count_if(values, [least = 1e-9 * values[0]](double value) { return value > least; });
  vectors.resize_rows(std::min(static_cast<std::size_t>(count), most_components));
  algebra::Dense rows = product(vectors, frames);
  const double square = static_cast<double>(rows.columns) / static_cast<double>(rows.rows);
  // They differ a little in size, which keeps them in their order.
  for (std::size_t i = 0; i < rows.rows; ++i)
    algebra::scale(rows.row(i), std::sqrt(square / values[i]) * (1 - 2e-4 * static_cast<double>(i)));
  return rows;
}

class LoopIdentifier {
 public:
  LoopIdentifier(const OutsideTelemetry& telemetry, const TelemetryOptions& options)
      : telemetry_(telemetry),
        options_(options),
        sample_(take_sample(telemetry, options)),
        rows_(sample_.rows_within(0, sample_.slopes.rows, 0, 0)) {}

  OutsideLoop identify() {
    loop_.source = telemetry_.name;
    loop_.is_outside = true;
    loop_.influence = telemetry_.influence;
    loop_.assumptions = telemetry_.remarks;
    loop_.system.rate_hz = telemetry_.rate_hz;
    loop_.is_interaction_measured = has_values(telemetry_.responses);
    if (sample_.has_motion) {
      law_ = find_law(sample_, telemetry_, options_);
      note_unknown_law();
      find_responses();
    } else {
      take_as_open();
    }
    describe_mirrors_and_sensors();
    if (sample_.has_motion) {
      find_delay_and_scale();
      find_base();
    }
    set_parameters();
    found_.law = std::move(law_.fit);
    return std::move(found_);
  }

 private:
  /// In the order and with the sign that make it most like these rows, which the slopes have confirmed.
  algebra::Dense aligned(const algebra::Dense& rows, const algebra::Dense& like, const char* name) {
    std::array<algebra::Dense, 3> orders = in_each_order(telemetry_, rows);
    const std::vector<double> traces =
        mapped(orders, [&](const auto& own) { return algebra::dot(own.values, like.values); });
    const auto best = std::ranges::max_element(traces, {}, [](double trace) { return std::abs(trace); });
    algebra::Dense& chosen = orders.at(static_cast<std::size_t>(best - traces.begin()));
    if (best != traces.begin())
      loop_.assumptions.push_back(
          fmt::format("the {} has x and y in another order than the slopes, and is put in theirs", name));
    if (*best < 0) algebra::scale(chosen.values, -1);
    is_reversed_ = *best < 0;
    return std::move(chosen);
  }

  void note_unknown_law() {
    if (law_.fit.misfit < known_law_misfit) return;
    loop_.obstacles.law = InputError(
        fmt::format(
            "the control law is no integrator or short filter: one leaves {:.0f}% of the commands' steps unexplained",
            100 * law_.fit.misfit),
        "if a mirror was not saturated, take frames of a plain integrator with --first-frame and --frames, or give its "
        "--control-matrix FILE");
    loop_.assumptions.push_back(fmt::format("{}, so there is no expected rejection", loop_.obstacles.law->what()));
  }

  void find_responses() {
    if (loop_.is_interaction_measured) {
      responses_ = aligned(telemetry_.responses, law_.zonal_matrix(telemetry_.basis), "interaction matrix");
      if (is_reversed_)
        loop_.assumptions.emplace_back(
            "the commands or the interaction matrix have the opposite sign, which is allowed for");
    } else if (has_values(telemetry_.matrix)) {
      responses_ =
          aligned(dual_rows(telemetry_.matrix, rounding_share), law_.zonal_matrix(telemetry_.basis), "control matrix");
      loop_.assumptions.push_back(
          "the interaction matrix is taken to be the control matrix's inverse, which is wrong if that has modal gains "
          "or damping: " +
          interaction_cure());
    } else {
      responses_ = dual_rows(law_.zonal_matrix(telemetry_.basis), 10 * rounding_share);
      loop_.obstacles.r0 = loop_.obstacles.tuning = missing_interaction();
      loop_.assumptions.push_back("all modes are taken to have one gain, which the open-loop PSDs rest on: " +
                                  interaction_cure());
    }
  }

  [[nodiscard]] std::string interaction_cure() const {
    return telemetry_.cure("--interaction FILE", "INTERACTION_MATRIX");
  }
  [[nodiscard]] InputError missing_interaction() const {
    return InputError{"the interaction matrix is missing", interaction_cure()};
  }

  void take_as_open() {
    const algebra::Dense frames = centred_rows(sample_.slopes, spread(rows_, 256));
    const bool has_matrix = has_values(telemetry_.matrix);
    if (loop_.is_interaction_measured || has_matrix) {
      responses_ = loop_.is_interaction_measured ? telemetry_.responses : dual_rows(telemetry_.matrix, rounding_share);
      // In the right order, the responses span most of the turbulence.
      std::array<algebra::Dense, 3> orders = in_each_order(telemetry_, responses_);
      responses_ = std::move(*std::ranges::max_element(orders, {}, [&](const algebra::Dense& rows) {
        return algebra::dot(product(dual_rows(rows, usual_truncation), transposed(frames)).values,
                            product(rows, transposed(frames)).values);
      }));
      law_.matrix = has_matrix && telemetry_.matrix.rows == responses_.rows
                        ? aligned(telemetry_.matrix, responses_, "control matrix")
                        : dual_rows(responses_, usual_truncation);
    } else {
      responses_ = principal_components(frames);
      law_.matrix = dual_rows(responses_, usual_truncation);
      loop_.obstacles.tuning = missing_interaction();
      loop_.assumptions.push_back(fmt::format(
          "the modes are the slopes' {} strongest patterns, and their unit is an rms slope; for the mirror's, {}",
          law_.matrix.rows, interaction_cure()));
    }
    law_.leak = usual_leak;
    if (!telemetry_.mirrors.empty() || options_.outside.is_open_loop || telemetry_.is_closed == false) return;
    const std::string cure = telemetry_.cure("--commands FILE", "COMMANDS") + "; or --open-loop, if it was open";
    loop_.obstacles.r0 = loop_.obstacles.tuning =
        InputError("there are no commands, so the slopes may be a closed loop's residual", cure);
    loop_.assumptions.push_back(
        "there are no commands, so the PSDs are the slopes' own, and a closed loop's lack what it corrected: " + cure);
  }

  void describe_mirrors_and_sensors() {
    const bool has_own_mirrors = responses_.rows == telemetry_.actuator_count();
    for (const OutsideMirror& mirror :
         std::span(telemetry_.mirrors).first(has_own_mirrors ? telemetry_.mirrors.size() : 0))
      loop_.system.mirrors.push_back(Mirror{mirror.name, static_cast<std::uint32_t>(mirror.commands.width())});
    if (!has_own_mirrors) loop_.system.mirrors.push_back(Mirror{"dm", static_cast<std::uint32_t>(responses_.rows)});
    loop_.system.modes = static_cast<std::uint32_t>(law_.modal.gain.size());
    if (sample_.has_motion) find_loop_gain();

    const std::vector<std::size_t> rows = spread(rows_, 512);
    algebra::Dense open_loop = centred_rows(sample_.slopes, rows);
    if (sample_.has_motion) add_product(open_loop, centred_rows(sample_.commands, rows), responses_, -1);
    describe_sensors(telemetry_, options_, open_loop, found_);

    stated_delay_ = options_.delay_frames;
    if (!stated_delay_ && loop_.has_mirror_model()) stated_delay_ = loop_.optics->mirrors[0].delay_frames;
    if (!stated_delay_ && telemetry_.delay_frames >= 1 && telemetry_.delay_frames <= 100)
      stated_delay_ = telemetry_.delay_frames;
    delay_ = stated_delay_.value_or(usual_delay_frames);
    loop_.is_delay_stated = stated_delay_.has_value();
    if (!sample_.has_motion && !stated_delay_ && !loop_.obstacles.tuning)
      loop_.obstacles.tuning = InputError("an open loop does not show its delay", delay_cure());
  }

  [[nodiscard]] std::string delay_cure() const { return telemetry_.cure("--delay FRAMES", "DELAY"); }

  /// It also checks that the law undoes the interaction matrix.
  void find_loop_gain() {
    algebra::Dense zonal = law_.zonal_matrix(telemetry_.basis);
    const double mean = algebra::dot(zonal.values, responses_.values) / static_cast<double>(zonal.rows);
    require_memory(sizeof(double) * static_cast<double>(zonal.rows * (6 * zonal.columns + 8 * zonal.rows)),
                   "finding the modes", "");
    algebra::scale(zonal.values, 1 / (mean + DBL_MIN));
    const algebra::Dense interaction = transpose(responses_);
    Modes modes;
    try {
      modes = find_modes(zonal, interaction, nullptr);
    } catch (const InputError&) {
      throw InputError(telemetry_.name +
                           ": the interaction matrix is not that of this loop: with no sign or order of x and y do the "
                           "commands undo it",
                       "it needs the slopes and the actuators in the order of the telemetry");
    }
    matrix_gain_ = mean * std::ranges::max(modes.relative_gains);
    to_few_modes_ = transpose(select_columns(transpose(modes.reconstructor), spread(indices_below(modes.count()), 48)));

    const double sum = std::reduce(law_.filter.numerator.begin(), law_.filter.numerator.end(), 0.0);
    const double leak = law_.leak + std::reduce(law_.filter.denominator.begin(), law_.filter.denominator.end(), 0.0);
    const double gain = law_.gain * matrix_gain_;
    is_scale_known_ = gain > 0.01 && gain < 2 && (loop_.is_interaction_measured || has_values(telemetry_.matrix));
    const bool is_leaky = leak > 0.05 && (gain * sum < 1.2 * leak || !is_scale_known_) && !loop_.obstacles.law;
    if (is_leaky || (is_scale_known_ && has_mirror_in_slopes())) {
      throw InputError(telemetry_.name +
                           ": the commands follow the slopes without integrating them, so the slopes are pseudo "
                           "open-loop ones, or the sensor does not see the mirror",
                       "give the slopes alone, with --slopes FILE and --open-loop");
    }
    if (!is_scale_known_) scale_responses(usual_loop_gain / gain);
  }

  /// Whether, over many frames, the slopes are as large as what the mirror does. A closed loop's are far smaller.
  [[nodiscard]] bool has_mirror_in_slopes() const {
    constexpr std::size_t block = 64;
    const auto slow = [&](const algebra::Dense& rows, const algebra::Dense& to_modes) {
      const algebra::Dense modes = product(centred_rows(rows, rows_), transposed(to_modes));
      algebra::Dense sums(modes.rows / block + 1, modes.columns);
      for (std::size_t i = 0; i < modes.values.size(); ++i)
        sums(i / modes.columns / block, i % modes.columns) += modes.values[i];
      return sums.values;
    };
    const std::vector<double> seen = slow(sample_.slopes, to_few_modes_);
    const std::vector<double> made = slow(sample_.commands, product(to_few_modes_, transposed(responses_)));
    return std::abs(algebra::dot(seen, made)) > 0.7 * algebra::dot(made, made);
  }

  void scale_responses(double factor) {
    algebra::scale(responses_.values, factor);
    algebra::scale(to_few_modes_.values, 1 / factor);
    matrix_gain_ *= factor;
    scale_ *= factor;
  }

  void find_delay_and_scale() {
    const DelayFindings found =
        judge_delays(try_delays(sample_, to_few_modes_, product(to_few_modes_, transposed(responses_)), law_.fit.shift,
                                stated_delay_),
                     stated_delay_, is_scale_known_ ? std::optional(law_.gain * matrix_gain_) : std::nullopt);
    // A pyramid's falls on the sky, which the analysis of its noise floor allows for.
    const bool is_optical = telemetry_.sensors[0].is_pyramid && is_scale_known_ && found.scale < 1;
    if (found.scale && !is_optical) scale_responses(*found.scale);
    if (scale_ != 1 && (loop_.is_interaction_measured || has_values(telemetry_.matrix))) {
      const std::string cause =
          fmt::format("the sensor answers the commands {}{:.2g} times as strongly as the matrices say",
                      found.scale ? "about " : "perhaps ", scale_);
      loop_.assumptions.push_back(cause + ", which is allowed for");
      loop_.obstacles.r0 = InputError(cause + ", so either the commands' unit or the slopes' is not theirs",
                                      "give --interaction FILE in the telemetry's units");
    }
    if (!is_scale_known_ && !found.scale) {
      loop_.obstacles.law = InputError("the loop gain is not known", interaction_cure() + ", in the telemetry's units");
      loop_.assumptions.push_back(
          fmt::format("the loop gain is taken to be {}, which the open-loop PSDs rest on", usual_loop_gain));
    }
    if (found.doubt && !is_optical) {
      loop_.obstacles.r0 = loop_.obstacles.tuning = InputError(*found.doubt, delay_cure());
      loop_.assumptions.push_back(*found.doubt + ": " + delay_cure());
    }
    if (!found.confirms_scale && !found.doubt && is_scale_known_ && !loop_.obstacles.law) {
      loop_.assumptions.push_back(
          fmt::format("the PSDs cannot confirm the matrices' scale, which r0 and all gains rest on: it is right if the "
                      "controller's gain was {:.2g}",
                      law_.gain * matrix_gain_));
    }
    adopt_delay(found.delay_frames);
  }

  void adopt_delay(std::optional<double> measured) {
    if (!stated_delay_ && !measured) {
      loop_.assumptions.push_back(fmt::format(
          "the telemetry does not show the delay, which is taken to be {:g} frames: {}", delay_, delay_cure()));
      if (!loop_.obstacles.tuning)
        loop_.obstacles.tuning = InputError("the telemetry does not show the loop's delay", delay_cure());
    }
    if (!measured) return;
    if (stated_delay_) {
      const std::string conflict =
          fmt::format("the PSDs show a delay of {:g} frames, and not the stated {:g}", *measured, delay_);
      loop_.assumptions.push_back(conflict + (options_.delay_frames ? ", which is used" : ", so theirs is used"));
      if (options_.delay_frames && *measured > delay_)
        loop_.obstacles.tuning = InputError(conflict, "leave --delay out");
      if (options_.delay_frames) return;
    }
    delay_ = *measured;
    loop_.is_delay_stated = false;
    is_delay_measured_ = true;
  }

  /// A flat that stayed in the commands, or a reference in the slopes, would count as a static aberration.
  void find_base() {
    std::vector<double> mean;
    std::vector<double> mean_slopes;
    const double variance = variance_of(centred_rows(sample_.commands, rows_, &mean));
    const double residual =
        variance_of(product(centred_rows(sample_.slopes, rows_, &mean_slopes), transposed(to_few_modes_)));
    const auto is_within = [&](std::span<const double> one, std::span<const double> other, double sigmas) {
      return !one.empty() && !other.empty() && squared_distance(one, other) <= sigmas * sigmas * variance;
    };
    const std::vector<double> implied = law_.implied_flat(mean, telemetry_.basis);
    for (const std::vector<double>& flat : {telemetry_.flat, std::vector<double>(mean.size())}) {
      if (base_.empty() && is_within(flat, implied, 0.05)) base_ = flat;
    }
    if (!base_.empty()) return;
    const bool has_reference =
        variance_of(algebra::product({mean_slopes, mean_slopes.size()}, transposed(to_few_modes_))) > residual / 4;
    const std::vector<double>& flat = implied.empty() ? telemetry_.flat : implied;
    base_ = !has_reference && is_within(flat, mean, 5) ? flat : mean;
    if (!has_reference) return;
    found_.slope_zero = std::move(mean_slopes);
    loop_.assumptions.emplace_back(
        "the slopes have a mean that the loop leaves, as a reference would be; it is taken out");
  }

  /// From the files' order and signs of the slopes.
  [[nodiscard]] algebra::Dense with_loops_slopes(const algebra::Dense& stored) const {
    algebra::Dense rows = select_columns(stored, found_.slope_order);
    for (std::size_t r = 0; r < rows.rows; ++r)
      std::ranges::transform(rows.row(r), found_.slope_signs, rows.row(r).begin(), std::multiplies());
    return rows;
  }

  void set_parameters() {
    // The controller's gain is then the loop gain, whatever the units.
    if (matrix_gain_ < 0.5 || matrix_gain_ > 2 || (sample_.has_motion && !has_values(telemetry_.matrix))) {
      algebra::scale(law_.matrix.values, 1 / matrix_gain_);
      law_.gain *= matrix_gain_;
    }
    const System& system = loop_.system;
    auto parameters = std::make_shared<Parameters>();
    parameters->mode = sample_.has_motion ? LoopMode::closed : LoopMode::open;
    parameters->gain = to_fit_precision(law_.gain);
    parameters->leak = law_.leak;
    parameters->sensors.resize(system.sensors.size());
    parameters->laws.assign(system.mirrors.size(), law_.filter);
    parameters->offset.assign(base_.begin(), base_.end());
    parameters->offset.resize(system.actuator_count());
    auto matrix = std::make_shared<Matrix>(law_.matrix.rows, law_.matrix.columns);
    std::ranges::copy(*shared_floats(with_loops_slopes(law_.matrix)), matrix->stored().begin());
    parameters->matrix = std::move(matrix);
    if (system.modes > 0) {
      law_.modal.basis = shared_floats(transpose(telemetry_.basis));
      law_.modal.inverse = shared_floats(law_.fit.to_outputs);
      parameters->modal = law_.modal;
    }
    loop_.interaction = *shared_floats(transpose(with_loops_slopes(responses_)));
    loop_.is_interaction_zonal = loop_.is_interaction_measured && !telemetry_.are_responses_modal;
    loop_.delay_frames.assign(system.mirrors.size(), delay_);
    if (sample_.has_motion && !loop_.obstacles.law)
      loop_.identified = IdentifiedLaw{law_.fit.shift, law_.fit.misfit, is_delay_measured_};
    loop_.parameters = std::move(parameters);

    const algebra::Dense series = transpose(sample_.commands);
    for (std::size_t a = 0; a < series.rows; ++a) {
      const auto [lowest, highest] = std::ranges::minmax(picked(series.row(a), rows_));
      found_.lowest.push_back(lowest);
      found_.highest.push_back(highest);
    }
  }

  const OutsideTelemetry& telemetry_;
  const TelemetryOptions& options_;
  Sample sample_;
  std::vector<std::size_t> rows_;  ///< The sample's whole ones.
  OutsideLoop found_;
  Loop& loop_ = found_.loop;

  // With the slopes in the files' order.
  OutsideLaw law_;
  algebra::Dense responses_, to_few_modes_;
  double matrix_gain_ = 1;  ///< The highest of any mode in `law_.matrix`.
  std::vector<double> base_;
  bool is_reversed_ = false;  ///< What `aligned` last found.
  bool is_scale_known_ = true;
  double scale_ = 1;  ///< By which the responses have been multiplied.
  std::optional<double> stated_delay_;
  double delay_ = usual_delay_frames;
  bool is_delay_measured_ = false;
};

}  // namespace

OutsideLoop identify_loop(const OutsideTelemetry& telemetry, const TelemetryOptions& options) {
  return LoopIdentifier(telemetry, options).identify();
}

}  // namespace tau0::analysis
